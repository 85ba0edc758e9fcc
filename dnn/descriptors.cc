#include "dnn/descriptors.h"

#include <algorithm>

#include "support/status.h"

namespace sednn::dnn {

SpatialList::SpatialList(int ndims, int64_t fill)
    : values_(std::clamp(ndims, 0, 3), fill) {
  if (ndims < 1 || ndims > 3) {
    status_ = Invalid("a descriptor has 1 to 3 spatial axes, not %d", ndims);
  }
}

int64_t SpatialList::Get(DimIndex dim) const {
  const int from_end = static_cast<int>(dim);
  return from_end < std::ssize(values_) ? values_.rbegin()[from_end] : 0;
}

void SpatialList::Set(DimIndex dim, int64_t value) {
  const int from_end = static_cast<int>(dim);
  if (from_end < std::ssize(values_)) {
    values_.rbegin()[from_end] = value;
  } else {
    status_.Update(Invalid("DimIndex %d was set, but there are %d spatial axes",
                           from_end, values_.size()));
  }
}

absl::Status ConvolutionDescriptor::status() const {
  RETURN_IF_ERROR(padding_.status());
  RETURN_IF_ERROR(strides_.status());
  return dilations_.status();
}

}  // namespace sednn::dnn
