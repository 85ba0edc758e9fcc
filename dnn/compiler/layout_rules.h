// What each op asks of the layouts around it.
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

// Whether the engines that run `op` well can address an operand or a result
// that has these strides.
bool Suits(const Op& op, const TensorType& type, const Dims& strides);

// Dense strides that suit `op`.
Dims RepackedStrides(const Op& op, const Dims& dims);

// Dense strides for a result. They follow the operands' order where they can.
Dims ResultStrides(const Op& op, const Dims& dims, const OperandTypes& operands,
                   const std::vector<Dims>& operand_strides);

// Where the result of a view lies, unless a reshape needs a copy first.
std::optional<Placement> PlaceView(const Op& view, const Dims& operand_dims,
                                   const Dims& dims, Placement operand);

// The operand strides that give a view's result `strides`, if the view shows
// every element once and there are such.
std::optional<Dims> StridesBeforeView(const Op& view, const Dims& operand_dims,
                                      const Dims& dims, const Dims& strides);

}  // namespace sednn
