#include "dnn/graph/tensor_type.h"

#include <functional>
#include <numeric>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace sednn {

int64_t Product(absl::Span<const int64_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1},
                         std::multiplies<>());
}

int64_t ProductWithout(Dims dims, int axis) {
  dims[axis] = 1;
  return Product(dims);
}

std::string ToString(const Dims& dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

absl::Status TensorType::Validate() const {
  if (rank() > kMaxRank) {
    return Invalid("rank %d is past the limit of %d", rank(), kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0) return Invalid("%v has a negative size", *this);
    if (size > kMaxElements / count) {
      return Invalid("%v is past the limit of 2^48 elements", *this);
    }
    count *= std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

}  // namespace sednn
