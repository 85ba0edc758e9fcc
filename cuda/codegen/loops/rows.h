#pragma once

#include <vector>

#include "absl/status/status.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu {

std::vector<const Node*> Reductions(const Piece& piece);

// What one result of a piece's first reduction depends on is a row. This is its
// length, or 0 if there is no reduction.
int64_t RowLength(const Piece& piece);

// Whether threads should share each row. Otherwise each walks one alone, which
// is good only if there are many and neighbours read neighbouring addresses.
bool SuitsRowTeams(const Piece& piece);

// How a piece of primitives that has reductions divides into rows.
struct Rows {
  explicit Rows(const Piece& piece);

  // Declines unless all reductions have these rows, and each output a value per
  // row or per element.
  absl::Status CheckAgreement(const Graph& graph) const;
  // Whether it has a value per element: it has `dims`, or is a reshape of them.
  bool IsPerElement(const Port& port) const;
  // Whether neighbours in memory belong to one row.
  bool AreContiguous() const;
  // If the innermost axes give a row only a few neighbours at a time, as a
  // group norm's do in channels-last, these are their sizes. All others are 1.
  Dims ShortRun() const;
  // The `sub` that gives `id`, if that takes a value per row, known after the
  // first pass, from f32 elements that need no pass. Otherwise null.
  const Node* Centring(const Graph& graph, ValueId id) const;
  // A guess at what is lost with this many blocks for each row. A few long rows
  // leave most of the GPU idle, and one that is not contiguous wastes most of
  // each access.
  double Slowdown(int blocks_per_row = 1) const;

  std::vector<const Node*> reductions;
  Dims axes;
  Dims dims;
  Dims row_dims;     // `dims`, with 1 on the reduced axes.
  Dims column_dims;  // `dims`, with 1 on the others.
  // By value: the longest chain of reductions that it needs.
  std::vector<int> passes;
  Dims order;  // In memory, of a port that has a value per element.
  bool stores_elements = false;
};

}  // namespace sednn::gpu
