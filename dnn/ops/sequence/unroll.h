// For decompositions that unroll a loop over time, which is axis 0.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "dnn/ops/constant.h"

namespace sednn {

// Refuses too many time steps, since each adds dozens of nodes.
absl::Status CheckUnrollable(double steps);

// x[t].
Value AtTime(Value x, int64_t t);
// The inverse, for parts that are like `like`.
Value StackOverTime(const std::vector<Value>& parts, Value like);
// A bool [steps, N, 1]: whether a step lies within its sample's length.
Value WithinLengths(Value lengths, int64_t steps);
// `count` elements from `start`, along the last axis.
Value Columns(Value x, int64_t start, int64_t count);

}  // namespace sednn
