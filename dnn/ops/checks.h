// Rules that several ops share. Each error names the values found.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "dnn/graph/op.h"

namespace sednn {

// The two types of 8 bits that products take as floats.
inline bool IsFp8(DType dtype) { return dtype == kF8E4M3 || dtype == kF8E5M2; }

// A float of 16 bits or more.
absl::Status CheckFloat(std::string_view name, const TensorType& type);
absl::Status CheckInteger(std::string_view name, const TensorType& type);
// Such a float, or integers of 8 bits or more.
absl::Status CheckNumbers(std::string_view name, const TensorType& type);
absl::Status CheckDims(std::string_view name, const TensorType& type,
                       const Dims& dims);
absl::Status CheckSameDType(const TensorType& a, const TensorType& b);

// Makes a negative axis count from the end.
absl::Status NormalizeAxis(int64_t& axis, const TensorType& type);

// The dims that NumPy would broadcast both to.
absl::StatusOr<Dims> BroadcastDims(const Dims& a, const Dims& b);

// Expands a list attribute to `count` entries: from none, each is `fill`; from
// one, each is that one. Then checks that they lie in [least, 2^48].
absl::Status ExpandList(std::string_view name, Dims& list, int count,
                        int64_t fill, int64_t least);

// Checks the operands of a product, and the type of its result or, if that is
// unset, chooses it.
absl::Status ResolveProductType(const TensorType& a, const TensorType& b,
                                std::optional<DType>& result);

// Random weights in this range keep the variance of a sum of `terms` products.
std::optional<Range> WeightRange(DType dtype, int64_t terms);

}  // namespace sednn
