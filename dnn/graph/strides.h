// Arithmetic on strides. They count elements and are never negative. The stride
// of a size-1 axis means nothing: functions here ignore it, and return 0 there.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "dnn/graph/tensor_type.h"

namespace sednn {

// An order lists axes from the outermost in memory to the innermost.
Dims RowMajorOrder(int rank);
Dims ChannelsLastOrder(int rank);

// Axes of size 1, and broadcast ones, keep their row-major place.
Dims OrderOf(const Dims& dims, const Dims& strides);

Dims DenseStrides(const Dims& dims, const Dims& order);
Dims RowMajorStrides(const Dims& dims);
Dims ChannelsLastStrides(const Dims& dims);

// Equal layouts have equal normalized strides.
Dims NormalizeStrides(const Dims& dims, Dims strides);

// The bytes from the first element to the end of the last.
int64_t SpanBytes(const TensorType& type, const Dims& strides);

// Checks the count, signs and reach of `strides`. If `written`, also that no
// two elements share an address.
absl::Status ValidateStrides(const TensorType& type, const Dims& strides,
                             bool written);

// The strides that show the same memory as `to`, if there are any.
std::optional<Dims> ReshapeStrides(const Dims& dims, const Dims& strides,
                                   const Dims& to);

// For each axis of `to`, the axis of `dims` that it is part of, if the reshape
// merges no axes. Neither may be empty or have rank 0.
std::optional<Dims> SplitAxes(const Dims& dims, const Dims& to);

// The strides that broadcast the same memory to `rank` axes, as NumPy does.
Dims BroadcastStrides(const Dims& dims, const Dims& strides, int rank);

// With axes of size 1 in front, up to `rank`, as broadcasting sees them.
Dims DimsAtRank(Dims dims, size_t rank);

// Element i of the result is `values[order[i]]`.
template <typename T>
std::vector<T> Permute(const std::vector<T>& values, const Dims& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Dims InversePermutation(const Dims& order);

}  // namespace sednn
