#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "frontend/core/translation.h"

namespace sednn::frontend {

// Adds the op of a pointwise node, which takes its numbers as `dtype`.
Value ApplyPointwise(GraphBuilder& b, const NodeSpec& node,
                     const std::vector<Value>& operands, DType dtype,
                     absl::FunctionRef<Value(Value, DType)> convert);

}  // namespace sednn::frontend
