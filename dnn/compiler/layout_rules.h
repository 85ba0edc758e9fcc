// The layouts that each op gets around it, unless an engine wants others.
#pragma once

#include <optional>
#include <vector>

#include "dnn/graph/graph.h"

namespace sednn {

// Where a value lies.
struct Placement {
  // The value that owns the memory: itself, unless it is a view. kNone for a
  // constant, which has no memory.
  ValueId base = kNone;
  int64_t offset = 0;  // In elements.
  Dims strides;        // Normalized.
};

// Whether the operand at this position must be in device memory, aligned, and
// suit the op.
bool IsPickyAbout(const Op& op, int position);

// Whether the engines that run `op` well can address a tensor that has these
// strides: the operand in `slot`, or for kNone a result.
bool Suits(const Op& op, int slot, const TensorType& type, const Dims& strides);

// Dense strides that do.
Dims RepackedStrides(const Op& op, int slot, const TensorType& type);

// Whether the node would run so much slower on a `value` with these strides,
// one of its operands or results, that a row-major copy pays.
bool WantsRowMajor(const Graph& graph, const Node& node, ValueId value,
                   const Dims& strides);

// Dense strides for a result. They follow the operands' order where they can.
Dims ResultStrides(const Op& op, const TensorType& result,
                   const Types& operands,
                   const std::vector<Dims>& operand_strides);

// Where the result of a view lies, unless a reshape needs a copy first.
std::optional<Placement> PlaceView(const Op& view, const Dims& operand_dims,
                                   const Dims& dims, Placement operand);

// The operand strides that give a view's result `strides`, if the view shows
// every element once and there are such.
std::optional<Dims> StridesBeforeView(const Op& view, const Dims& operand_dims,
                                      const Dims& dims, const Dims& strides);

// Whether a large tensor has long lines along different axes in two layouts.
bool Cross(const Dims& dims, const Dims& strides, const Dims& other_strides);

}  // namespace sednn
