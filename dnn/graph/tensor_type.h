#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "dnn/graph/dtype.h"

namespace sednn {

// Sizes, strides (in elements) or axes.
using Dims = std::vector<int64_t>;

inline constexpr int kMaxRank = 16;
// Bounds every size and offset, so that sums and byte counts cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

int64_t Product(absl::Span<const int64_t> dims);
// Of all sizes but that of `axis`.
int64_t ProductWithout(Dims dims, int axis);

// As "[2,3]".
std::string ToString(const Dims& dims);

// An element type and static, logical dims.
struct TensorType {
  DType dtype = kF32;
  Dims dims;

  int rank() const { return static_cast<int>(dims.size()); }
  int64_t elements() const { return Product(dims); }
  int64_t bytes() const { return BytesOf(dtype, elements()); }

  // Fails on a negative size, and past the limits above.
  absl::Status Validate() const;

  bool operator==(const TensorType&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorType& type) {
    sink.Append(NameOf(type.dtype));
    sink.Append(ToString(type.dims));
  }
};

}  // namespace sednn
