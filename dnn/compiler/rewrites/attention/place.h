// Where a tensor's elements lie among attention's scores, whichever reshapes,
// transposes and broadcasts came between.
#pragma once

#include <optional>
#include <vector>

#include "dnn/graph/graph.h"

namespace sednn::spelled {

// `size` positions that are `stride` apart.
struct Run {
  int64_t size = 1;
  int64_t stride = 1;

  int64_t end() const { return size * stride; }
  auto operator<=>(const Run&) const = default;
};
// Outermost first.
using Runs = std::vector<Run>;

// Maps a tensor's elements, in row-major order, to row-major positions in a
// frame. For scores that is [B, H, Sq, Skv], and for q, k and v it has their
// head size as a fifth axis. In a frame [2, 3, 4, 5]:
//
//   the scores, as [6, 4, 5]        have the runs {120, 1}
//   their transpose, [6, 5, 4]      has {6, 20}, {5, 1}, {4, 5}
//   a padding mask, [2, 1, 1, 5]    has {2, 60}, {5, 1}
//
// The tensor repeats, or was summed, along the strides that no run covers. A
// function gives nothing if an axis would begin inside a run and not divide it.
struct Place {
  static Place OfAxes(const std::vector<Runs>& axes);
  static Place RowMajor(const Dims& dims);

  // The runs of each axis.
  std::optional<std::vector<Runs>> Axes() const;

  std::optional<Place> Transposed(const Dims& order) const;
  // Of a tensor of `smaller` dims that broadcasts to this one.
  std::optional<Place> Narrowed(const Dims& smaller) const;

  // From a node's result to an operand, for a reshape, transpose, broadcast or
  // pointwise op.
  std::optional<Place> OfOperand(const Graph& graph, const Node& node,
                                 int position = 0) const;
  // From a node's operand to its result, for a reshape, transpose, reduction or
  // an op that keeps the dims.
  std::optional<Place> OfResult(const Graph& graph, const Node& node) const;

  // Whether it varies along any stride in [low, high).
  bool Varies(int64_t low, int64_t high) const;
  // Whether it varies wherever `other` does.
  bool Covers(const Place& other) const;

  auto operator<=>(const Place&) const = default;

  Dims dims;
  Runs runs;  // None has size 1, and neighbours that could be one are joined.
};

// The least dims that hold the tensor in the frame's order. An entry below the
// frame's means that each element serves that many neighbours, as a shared head
// does. Nothing if the frame's axes cut across the runs.
std::optional<Dims> ExtentsIn(const Dims& frame, const Place& place);

// x in the frame's order, as `extents`: multiples of `ExtentsIn`.
Value Arrange(Value x, const Place& place, const Dims& frame,
              const Dims& extents);
// The reverse, which sums where `Arrange` repeats. x has the elements of
// `extents`.
Value Collect(Value x, const Place& place, const Dims& frame,
              const Dims& extents);

}  // namespace sednn::spelled
