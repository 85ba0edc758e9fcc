// XLA's descriptors. Enumerators have its wire values. Spatial lists are stored
// outermost first, but `DimIndex` counts from the innermost. A setter keeps an
// error for later, when the descriptor is used.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace sednn::dnn {

enum class DataType : uint8_t {
  kFloat = 0,
  kDouble = 1,
  kHalf = 2,
  kBF16 = 7,
};

enum class DataLayout : uint8_t {
  kYXDepthBatch = 0,
  kYXBatchDepth = 1,
  kBatchYXDepth = 2,  // NHWC.
  kBatchDepthYX = 3,  // NCHW.
};

enum class FilterLayout : uint8_t {
  kOutputInputYX = 0,
  kOutputYXInput = 1,
  kInputYXOutput = 3,
  kYXInputOutput = 4,
};

enum class ConvolutionKind : uint8_t { INVALID = 0, FORWARD = 1 };

enum class DimIndex : uint8_t { X = 0, Y = 1, Z = 2 };

// A number per spatial axis.
class SpatialList {
 public:
  SpatialList(int ndims, int64_t fill);

  const std::vector<int64_t>& values() const { return values_; }
  // 0 for an axis that it lacks.
  int64_t Get(DimIndex dim) const;
  void Set(DimIndex dim, int64_t value);
  // Fails if an axis that it lacks was set.
  const absl::Status& status() const { return status_; }

 private:
  std::vector<int64_t> values_;
  absl::Status status_;
};

// What batch and filter descriptors share: two sizes, spatial sizes, a layout.
template <typename Self, typename Layout>
class ShapeDescriptor {
 public:
  int ndims() const { return static_cast<int>(spatial_.values().size()); }
  Layout layout() const { return layout_; }
  const absl::Status& status() const { return spatial_.status(); }

  // [N, C, spatial...] or [K, C, spatial...], whatever the layout.
  std::vector<int64_t> logical_dims() const {
    std::vector<int64_t> dims = spatial_.values();
    dims.insert(dims.begin(), {outer_, channels_});
    return dims;
  }

  Self& set_layout(Layout layout) { return Set(layout_, layout); }
  Self& set_spatial_dim(DimIndex dim, int64_t size) {
    spatial_.Set(dim, size);
    return static_cast<Self&>(*this);
  }

 private:
  friend Self;

  ShapeDescriptor(int ndims, Layout layout)
      : spatial_(ndims, 0), layout_(layout) {}

  template <typename T>
  Self& Set(T& member, T value) {
    member = value;
    return static_cast<Self&>(*this);
  }

  int64_t outer_ = 0;
  int64_t channels_ = 0;
  SpatialList spatial_;
  Layout layout_;
};

class BatchDescriptor : public ShapeDescriptor<BatchDescriptor, DataLayout> {
 public:
  explicit BatchDescriptor(int ndims = 2)
      : ShapeDescriptor(ndims, DataLayout::kYXDepthBatch) {}

  int64_t count() const { return outer_; }
  int64_t feature_map_count() const { return channels_; }
  int64_t height() const { return spatial_.Get(DimIndex::Y); }
  int64_t width() const { return spatial_.Get(DimIndex::X); }

  BatchDescriptor& set_count(int64_t n) { return Set(outer_, n); }
  BatchDescriptor& set_feature_map_count(int64_t n) {
    return Set(channels_, n);
  }
  BatchDescriptor& set_height(int64_t n) {
    return set_spatial_dim(DimIndex::Y, n);
  }
  BatchDescriptor& set_width(int64_t n) {
    return set_spatial_dim(DimIndex::X, n);
  }
};

class FilterDescriptor
    : public ShapeDescriptor<FilterDescriptor, FilterLayout> {
 public:
  explicit FilterDescriptor(int ndims = 2)
      : ShapeDescriptor(ndims, FilterLayout::kOutputInputYX) {}

  int64_t output_feature_map_count() const { return outer_; }
  int64_t input_feature_map_count() const { return channels_; }  // Per group.
  int64_t input_filter_height() const { return spatial_.Get(DimIndex::Y); }
  int64_t input_filter_width() const { return spatial_.Get(DimIndex::X); }

  FilterDescriptor& set_output_feature_map_count(int64_t n) {
    return Set(outer_, n);
  }
  FilterDescriptor& set_input_feature_map_count(int64_t n) {
    return Set(channels_, n);
  }
  FilterDescriptor& set_input_filter_height(int64_t n) {
    return set_spatial_dim(DimIndex::Y, n);
  }
  FilterDescriptor& set_input_filter_width(int64_t n) {
    return set_spatial_dim(DimIndex::X, n);
  }
};

// A cross-correlation with symmetric padding.
class ConvolutionDescriptor {
 public:
  using Self = ConvolutionDescriptor;

  explicit ConvolutionDescriptor(int ndims = 2)
      : padding_(ndims, 0), strides_(ndims, 1), dilations_(ndims, 1) {}

  int ndims() const { return static_cast<int>(padding().size()); }
  absl::Span<const int64_t> padding() const { return padding_.values(); }
  absl::Span<const int64_t> strides() const { return strides_.values(); }
  absl::Span<const int64_t> dilations() const { return dilations_.values(); }
  int group_count() const { return group_count_; }
  absl::Status status() const;

  Self& set_zero_padding(DimIndex dim, int64_t n) {
    return Set(padding_, dim, n);
  }
  Self& set_filter_stride(DimIndex dim, int64_t n) {
    return Set(strides_, dim, n);
  }
  Self& set_dilation_rate(DimIndex dim, int64_t n) {
    return Set(dilations_, dim, n);
  }
  Self& set_zero_padding_height(int64_t n) {
    return Set(padding_, DimIndex::Y, n);
  }
  Self& set_zero_padding_width(int64_t n) {
    return Set(padding_, DimIndex::X, n);
  }
  Self& set_vertical_filter_stride(int64_t n) {
    return Set(strides_, DimIndex::Y, n);
  }
  Self& set_horizontal_filter_stride(int64_t n) {
    return Set(strides_, DimIndex::X, n);
  }
  Self& set_vertical_dilation_rate(int64_t n) {
    return Set(dilations_, DimIndex::Y, n);
  }
  Self& set_horizontal_dilation_rate(int64_t n) {
    return Set(dilations_, DimIndex::X, n);
  }
  Self& set_group_count(int count) {
    group_count_ = count;
    return *this;
  }

 private:
  Self& Set(SpatialList& list, DimIndex dim, int64_t value) {
    list.Set(dim, value);
    return *this;
  }

  SpatialList padding_;
  SpatialList strides_;
  SpatialList dilations_;
  int group_count_ = 1;
};

}  // namespace sednn::dnn
