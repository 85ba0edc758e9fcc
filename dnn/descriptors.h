// XLA's descriptors. Enumerators have its wire values. Spatial lists are stored
// outermost first, but `DimIndex` counts from the innermost. A setter keeps an
// error for later, when the descriptor is used.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace Eigen {
struct bfloat16;
struct half;
}  // namespace Eigen

namespace sednn::dnn {

class ConvolutionDescriptorProto;
class TensorDescriptorProto;

// The complex and FNUZ types, kF8E4M3 and kF8E3M4 are refused wherever they are
// used.
enum class DataType : uint8_t {
  kFloat = 0,
  kDouble = 1,
  kHalf = 2,
  kInt8 = 3,
  kInt32 = 4,
  kComplexFloat = 5,
  kComplexDouble = 6,
  kBF16 = 7,
  kF8E5M2 = 8,
  kF8E4M3FN = 9,
  kF8E5M2FNUZ = 10,
  kF8E4M3FNUZ = 11,
  kInt64 = 12,
  kF8E4M3 = 13,
  kF8E3M4 = 14,
  kF4E2M1FN = 15,
  kF8E8M0FNU = 16,
};

// With a number v in its name, a layout is for int8 alone, and its memory is
// [N][C / v][spatial...][v].
enum class DataLayout : uint8_t {
  kYXDepthBatch = 0,
  kYXBatchDepth = 1,
  kBatchYXDepth = 2,  // NHWC.
  kBatchDepthYX = 3,  // NCHW.
  kBatchDepthYX4 = 4,
  kBatchDepthYX32 = 5,
};

enum class FilterLayout : uint8_t {
  kOutputInputYX = 0,
  kOutputYXInput = 1,
  kOutputInputYX4 = 2,
  kInputYXOutput = 3,
  kYXInputOutput = 4,
  kOutputInputYX32 = 5,
  kOutputInputYX32_CudnnReordered = 6,  // Its bias is reordered too.
};

enum class ActivationMode : uint8_t {
  kNone = 0,
  kSigmoid = 1,
  kRelu = 2,
  kRelu6 = 3,
  kReluX = 4,  // Clamps to [0, value_max].
  kTanh = 5,
  kBandPass = 6,  // Clamps to [-value_max, value_max].
  kElu = 7,
  kLeakyRelu = 8,
  kGeluExact = 9,
};

enum class ConvolutionKind : uint8_t {
  INVALID = 0,
  FORWARD = 1,
  BACKWARD_FILTER = 2,
  BACKWARD_DATA = 3,
  FORWARD_BIAS_ACTIVATION = 4,
  FORWARD_GRAPH = 5,
};
enum class NormKind : uint8_t {
  LAYER_FWD_INFER = 0,
  LAYER_FWD_TRAIN = 1,
  LAYER_BWD = 2,
};
enum class FMHAMaskKind : uint8_t {
  NO_MASK = 0,
  PADDING = 1,
  CAUSAL = 2,
  PADDING_CAUSAL = 3,
  ALIBI = 4,
};
enum class PoolingMode : uint8_t { kMaximum = 0, kAverage = 1 };

// The element types of typed addresses.
template <typename T>
struct ToDataType;
template <>
struct ToDataType<float> {
  static constexpr DataType value = DataType::kFloat;
};
template <>
struct ToDataType<double> {
  static constexpr DataType value = DataType::kDouble;
};
template <>
struct ToDataType<Eigen::half> {
  static constexpr DataType value = DataType::kHalf;
};
template <>
struct ToDataType<Eigen::bfloat16> {
  static constexpr DataType value = DataType::kBF16;
};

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

  std::vector<int64_t> spatial_size() const { return spatial_.values(); }

  // The same dense tensor, with its axes listed in the order of `order`. With a
  // vector size, the axis `vector_dim` of [N, C, spatial...] is divided by it
  // first; -1 is none.
  std::vector<int64_t> full_dims(Layout order) const {
    return vectorized_dims(order, 1, -1);
  }
  std::vector<int64_t> full_strides(Layout order) const {
    return vectorized_strides(order, 1, -1);
  }
  std::vector<int64_t> vectorized_dims(Layout order, int vector_size,
                                       int vector_dim) const;
  std::vector<int64_t> vectorized_strides(Layout order, int vector_size,
                                          int vector_dim) const;

  // Include proto/dnn.pb.h to call this.
  TensorDescriptorProto ToProto(DataType data_type) const;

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

// The axes of [N, C, spatial...] from the outermost in memory. Empty for a
// value that is no layout.
std::vector<int64_t> AxisOrder(DataLayout layout, int ndims);
std::vector<int64_t> AxisOrder(FilterLayout layout, int ndims);

class BatchDescriptor : public ShapeDescriptor<BatchDescriptor, DataLayout> {
 public:
  explicit BatchDescriptor(int ndims = 2)
      : ShapeDescriptor(ndims, DataLayout::kYXDepthBatch) {}

  int64_t count() const { return outer_; }
  int64_t feature_map_count() const { return channels_; }
  int64_t height() const { return spatial_.Get(DimIndex::Y); }
  int64_t width() const { return spatial_.Get(DimIndex::X); }

  int64_t NodesPerFeatureMap() const;
  int64_t NodesAcrossFeatureMaps() const;
  float value_min() const { return value_min_; }
  float value_max() const { return value_max_; }

  BatchDescriptor& set_value_min(float value) { return Set(value_min_, value); }
  BatchDescriptor& set_value_max(float value) { return Set(value_max_, value); }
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

 private:
  float value_min_ = 0;
  float value_max_ = 0;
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

// With symmetric padding.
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
  // Whether the filter is flipped.
  bool convolution_not_crosscorr() const { return flipped_; }
  absl::Status status() const;
  ConvolutionDescriptorProto ToProto() const;

  Self& set_convolution_not_crosscorr(bool flipped) {
    flipped_ = flipped;
    return *this;
  }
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
  bool flipped_ = false;
};

// With symmetric padding, which takes no part in a maximum or an average.
class PoolingDescriptor {
 public:
  using Self = PoolingDescriptor;

  explicit PoolingDescriptor(int ndims = 2)
      : window_(ndims, 0), padding_(ndims, 0), strides_(ndims, 1) {}

  int ndims() const { return static_cast<int>(window().size()); }
  PoolingMode mode() const { return mode_; }
  bool propagate_nans() const { return propagate_nans_; }
  absl::Span<const int64_t> window() const { return window_.values(); }
  absl::Span<const int64_t> padding() const { return padding_.values(); }
  absl::Span<const int64_t> strides() const { return strides_.values(); }
  absl::Status status() const;

  Self& set_pooling_mode(PoolingMode mode) {
    mode_ = mode;
    return *this;
  }
  Self& set_propagate_nans(bool propagate) {
    propagate_nans_ = propagate;
    return *this;
  }
  Self& set_window(DimIndex dim, int64_t n) { return Set(window_, dim, n); }
  Self& set_padding(DimIndex dim, int64_t n) { return Set(padding_, dim, n); }
  Self& set_stride(DimIndex dim, int64_t n) { return Set(strides_, dim, n); }
  Self& set_window_height(int64_t n) { return set_window(DimIndex::Y, n); }
  Self& set_window_width(int64_t n) { return set_window(DimIndex::X, n); }
  Self& set_vertical_padding(int64_t n) { return set_padding(DimIndex::Y, n); }
  Self& set_horizontal_padding(int64_t n) {
    return set_padding(DimIndex::X, n);
  }
  Self& set_vertical_stride(int64_t n) { return set_stride(DimIndex::Y, n); }
  Self& set_horizontal_stride(int64_t n) { return set_stride(DimIndex::X, n); }

 private:
  Self& Set(SpatialList& list, DimIndex dim, int64_t value) {
    list.Set(dim, value);
    return *this;
  }

  SpatialList window_;
  SpatialList padding_;
  SpatialList strides_;
  PoolingMode mode_ = PoolingMode::kMaximum;
  bool propagate_nans_ = false;
};

// Local response normalization. Segments and wrapping are refused when it is
// used.
class NormalizeDescriptor {
 public:
  using Self = NormalizeDescriptor;

  float bias() const { return bias_; }
  int32_t range() const { return range_; }
  float alpha() const { return alpha_; }
  float beta() const { return beta_; }
  bool wrap_around() const { return wrap_around_; }
  int32_t segment_size() const { return segment_size_; }

  Self& set_bias(float bias) { return Set(bias_, bias); }
  Self& set_range(int32_t range) { return Set(range_, range); }
  Self& set_alpha(float alpha) { return Set(alpha_, alpha); }
  Self& set_beta(float beta) { return Set(beta_, beta); }
  Self& set_wrap_around(bool wrap) { return Set(wrap_around_, wrap); }
  Self& set_segment_size(int32_t size) { return Set(segment_size_, size); }

 private:
  template <typename T>
  Self& Set(T& member, T value) {
    member = value;
    return *this;
  }

  float bias_ = 0;
  int32_t range_ = 0;
  float alpha_ = 0;
  float beta_ = 0;
  bool wrap_around_ = false;
  int32_t segment_size_ = 0;
};

}  // namespace sednn::dnn
