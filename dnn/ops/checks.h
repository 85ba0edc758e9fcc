// Rules that several ops share. Each error names the values found.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "dnn/graph/op.h"

namespace sednn {

absl::Status CheckFloat(std::string_view name, const TensorType& type);
absl::Status CheckSameDType(const TensorType& a, const TensorType& b);

// Makes a negative axis count from the end.
absl::Status NormalizeAxis(int64_t& axis, const TensorType& type);

// The dims that NumPy would broadcast both to.
absl::StatusOr<Dims> BroadcastDims(const Dims& a, const Dims& b);

// Expands a list attribute to `count` entries: from none, each is `fill`; from
// one, each is that one. Then checks that they lie in [least, 2^48].
absl::Status ExpandList(std::string_view name, Dims& list, int count,
                        int64_t fill, int64_t least);

// Random weights in this range keep the variance of a sum of `terms` products.
Range WeightRange(int64_t terms);

}  // namespace sednn
