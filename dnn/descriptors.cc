#include "dnn/descriptors.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/tensor_descriptor.h"
#include "proto/dnn.pb.h"
#include "support/status.h"

namespace sednn::dnn {

namespace {

// From outermost to innermost: axis 0, axis 1 and the spatial axes. By wire
// value.
constexpr std::string_view kDataLayouts[] = {"s10", "s01", "0s1",
                                             "01s", "01s", "01s"};
constexpr std::string_view kFilterLayouts[] = {"01s", "0s1", "01s", "1s0",
                                               "s10", "01s", "01s"};

Dims Spelled(absl::Span<const std::string_view> spellings, size_t layout,
             int ndims) {
  Dims order;
  for (const char part : layout < spellings.size() ? spellings[layout] : "") {
    if (part != 's') order.push_back(part - '0');
    for (int i = 0; part == 's' && i < ndims; ++i) order.push_back(2 + i);
  }
  return order;
}

Dims Vectorized(Dims dims, int vector_size, int vector_dim) {
  if (vector_size > 0 && vector_dim >= 0 && vector_dim < std::ssize(dims))
    dims[vector_dim] /= vector_size;
  return dims;
}

}  // namespace

Dims AxisOrder(DataLayout layout, int ndims) {
  return Spelled(kDataLayouts, static_cast<size_t>(layout), ndims);
}
Dims AxisOrder(FilterLayout layout, int ndims) {
  return Spelled(kFilterLayouts, static_cast<size_t>(layout), ndims);
}

template <typename Self, typename Layout>
Dims ShapeDescriptor<Self, Layout>::vectorized_dims(Layout order,
                                                    int vector_size,
                                                    int vector_dim) const {
  return Permute(Vectorized(logical_dims(), vector_size, vector_dim),
                 AxisOrder(order, ndims()));
}

template <typename Self, typename Layout>
Dims ShapeDescriptor<Self, Layout>::vectorized_strides(Layout order,
                                                       int vector_size,
                                                       int vector_dim) const {
  return Permute(
      PackedStrides(Vectorized(logical_dims(), vector_size, vector_dim),
                    AxisOrder(layout_, ndims())),
      AxisOrder(order, ndims()));
}

template <typename Self, typename Layout>
TensorDescriptorProto ShapeDescriptor<Self, Layout>::ToProto(
    DataType data_type) const {
  TensorDescriptorProto proto;
  for (const int64_t size : logical_dims()) proto.add_dimensions(size);
  proto.set_data_type(static_cast<TensorDescriptorProto::DataType>(data_type));
  if constexpr (std::is_same_v<Layout, DataLayout>) {
    proto.set_data_layout(
        static_cast<TensorDescriptorProto::DataLayout>(layout_));
  } else {
    proto.set_filter_layout(
        static_cast<TensorDescriptorProto::FilterLayout>(layout_));
  }
  return proto;
}

template class ShapeDescriptor<BatchDescriptor, DataLayout>;
template class ShapeDescriptor<FilterDescriptor, FilterLayout>;

int64_t BatchDescriptor::NodesPerFeatureMap() const {
  return Product(spatial_.values());
}
int64_t BatchDescriptor::NodesAcrossFeatureMaps() const {
  return channels_ * NodesPerFeatureMap();
}

ConvolutionDescriptorProto ConvolutionDescriptor::ToProto() const {
  ConvolutionDescriptorProto proto;
  proto.mutable_paddings()->Assign(padding().begin(), padding().end());
  proto.mutable_strides()->Assign(strides().begin(), strides().end());
  proto.mutable_dilations()->Assign(dilations().begin(), dilations().end());
  proto.set_group_count(group_count_);
  if (flipped_)
    proto.set_convolution_mode(ConvolutionDescriptorProto::CONVOLUTION);
  return proto;
}

absl::Status PoolingDescriptor::status() const {
  RETURN_IF_ERROR(window_.status());
  RETURN_IF_ERROR(padding_.status());
  return strides_.status();
}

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
