#pragma once

#include <optional>

#include "dnn/graph/graph.h"

namespace sednn {

// The layout pass's question to an engine: in which strides does it want this
// operand or result of `node`? See `Engine::WantedStrides`.
struct LayoutQuery {
  const Graph& graph;
  const Node& node;
  ValueId value;
  int operand;          // Its position, or kNone for a result.
  const Dims& strides;  // What it gets unless an engine objects.
};

// An answer for engines that tile a matmul. Samples that share a weight are one
// tall product if their rows are evenly spaced. Otherwise each is a product of
// its own, and a short one fills no large tile, so a row-major copy pays.
std::optional<Dims> StridesForOneTallProduct(const LayoutQuery& query);

// Strides in which every line along `axis` is contiguous and starts on a
// 16-byte word: `strides` if they are such, and otherwise dense ones with
// padded lines.
Dims StridesOfAlignedLines(const TensorType& type, const Dims& strides,
                           int axis);

// An answer for engines whose fast kernels need such lines. It pads the operand
// of a matmul that is large enough to pay for the copy.
std::optional<Dims> StridesForAlignedProduct(const LayoutQuery& query);

}  // namespace sednn
