// The options of each node but attention.
#pragma once

#include "arguments.h"

namespace sednn::frontend {

// As `cudnnFraction_t`, which converts to it.
struct Fraction {
  Fraction(int64_t numerator, int64_t denominator)
      : numerator(numerator), denominator(denominator) {}
  template <typename Other, typename = decltype(Other::denominator)>
  Fraction(const Other& other) : Fraction(other.numerator, other.denominator) {}

  int64_t numerator;
  int64_t denominator;
};

template <typename Self>
class ConvolutionAttributes : public Attributes<Self> {
 public:
  Self& set_pre_padding(const std::vector<int64_t>& to) {
    return this->Set("pre_padding", to);
  }
  Self& set_post_padding(const std::vector<int64_t>& to) {
    return this->Set("post_padding", to);
  }
  Self& set_stride(const std::vector<int64_t>& to) {
    return this->Set("stride", to);
  }
  std::vector<int64_t> get_pre_padding() const {
    return this->template Get<std::vector<int64_t>>("pre_padding");
  }
  std::vector<int64_t> get_post_padding() const {
    return this->template Get<std::vector<int64_t>>("post_padding");
  }
  std::vector<int64_t> get_stride() const {
    return this->template Get<std::vector<int64_t>>("stride");
  }
  Self& set_padding(const std::vector<int64_t>& to) {
    return set_pre_padding(to).set_post_padding(to);
  }
  Self& set_dilation(const std::vector<int64_t>& to) {
    return this->Set("dilation", to);
  }
  Self& set_convolution_mode(cudnn_frontend::ConvolutionMode_t to) {
    return this->SetEnum("convolution_mode", to);
  }
  std::vector<int64_t> get_dilation() const {
    return this->template Get<std::vector<int64_t>>("dilation");
  }
  cudnn_frontend::ConvolutionMode_t get_convolution_mode() const {
    using Mode = cudnn_frontend::ConvolutionMode_t;
    return this->GetEnum("convolution_mode", Mode::CROSS_CORRELATION);
  }
};

template <typename Self>
class NormAttributes : public Attributes<Self> {
 public:
  Self& set_forward_phase(cudnn_frontend::NormFwdPhase_t to) {
    return this->SetEnum("norm_forward_phase", to);
  }
  Self& set_epsilon(const TensorPtr& to) { return this->Set("epsilon", to); }
  Self& set_epsilon(float to) {
    return set_epsilon(
        std::make_shared<cudnn_frontend::graph::Tensor_attributes>(
            to, cudnn_frontend::graph::ScalarType::COMPILE_TIME_CONST));
  }
};

template <typename Self>
class NormBackwardAttributes : public Attributes<Self> {
 public:
  Self& set_saved_mean_and_inv_variance(const TensorPtr& mean,
                                        const TensorPtr& inv_variance) {
    this->Set("mean", mean);
    return this->Set("inv_variance", inv_variance);
  }
};

template <typename Self>
class RunningAttributes : public Attributes<Self> {
 public:
  Self& set_previous_running_stats(const TensorPtr& mean,
                                   const TensorPtr& variance,
                                   const TensorPtr& momentum) {
    this->Set("in_running_mean", mean);
    this->Set("in_running_var", variance);
    return this->Set("momentum", momentum);
  }
};

}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

class Conv_fprop_attributes
    : public sednn::frontend::ConvolutionAttributes<Conv_fprop_attributes> {};

class Conv_dgrad_attributes
    : public sednn::frontend::ConvolutionAttributes<Conv_dgrad_attributes> {};

class Conv_wgrad_attributes
    : public sednn::frontend::ConvolutionAttributes<Conv_wgrad_attributes> {};

// An override is refused, so the padding fills nothing.
class Matmul_attributes
    : public sednn::frontend::Attributes<Matmul_attributes> {
 public:
  Matmul_attributes& set_m_override(const Tensor& to) {
    return Set("m_override", to);
  }
  Matmul_attributes& set_n_override(const Tensor& to) {
    return Set("n_override", to);
  }
  Matmul_attributes& set_k_override(const Tensor& to) {
    return Set("k_override", to);
  }
  Matmul_attributes& set_padding(double to) { return Set("padding", to); }
  double get_padding() const { return Get<double>("padding"); }
};

class Moe_grouped_matmul_attributes
    : public sednn::frontend::Attributes<Moe_grouped_matmul_attributes> {
 public:
  Moe_grouped_matmul_attributes& set_mode(MoeGroupedMatmulMode_t to) {
    return SetEnum("mode", to);
  }
  Moe_grouped_matmul_attributes& set_top_k(int to) {
    return Set("top_k", int64_t{to});
  }
};

class Moe_grouped_matmul_bwd_attributes
    : public sednn::frontend::Attributes<Moe_grouped_matmul_bwd_attributes> {};

class Pointwise_attributes
    : public sednn::frontend::Attributes<Pointwise_attributes> {
 public:
  Pointwise_attributes& set_mode(PointwiseMode_t to) {
    return SetEnum("mode", to);
  }
  Pointwise_attributes& set_axis(int64_t to) { return Set("axis", to); }
  Pointwise_attributes& set_relu_lower_clip_slope(float to) {
    return Set("negative_slope", double{to});
  }
  Pointwise_attributes& set_relu_lower_clip(float to) {
    return Set("lower_clip", double{to});
  }
  Pointwise_attributes& set_relu_upper_clip(float to) {
    return Set("upper_clip", double{to});
  }
  Pointwise_attributes& set_swish_beta(float to) {
    return Set("swish_beta", double{to});
  }
  Pointwise_attributes& set_softplus_beta(float to) {
    return Set("softplus_beta", double{to});
  }
  Pointwise_attributes& set_elu_alpha(float to) {
    return Set("elu_alpha", double{to});
  }
  PointwiseMode_t get_mode() const {
    return GetEnum("mode", PointwiseMode_t::NOT_SET);
  }
  std::optional<int64_t> get_axis() const { return Find<int64_t>("axis"); }
  std::optional<float> get_swish_beta() const {
    return Find<double>("swish_beta");
  }
};

class Reduction_attributes
    : public sednn::frontend::Attributes<Reduction_attributes> {
 public:
  Reduction_attributes& set_mode(ReductionMode_t to) {
    return SetEnum("mode", to);
  }
  Reduction_attributes& set_is_deterministic(bool to) {
    return Set("is_deterministic", to);
  }
  bool get_is_deterministic() const { return Get<bool>("is_deterministic"); }
};

class Resample_attributes
    : public sednn::frontend::Attributes<Resample_attributes> {
  using Fraction = sednn::frontend::Fraction;

 public:
  Resample_attributes& set_resampling_mode(ResampleMode_t to) {
    return SetEnum("mode", to);
  }
  Resample_attributes& set_padding_mode(PaddingMode_t to) {
    return SetEnum("padding_mode", to);
  }
  Resample_attributes& set_window(const Integers& to) {
    return SetFractions("window", to);
  }
  template <typename T = Fraction>
  Resample_attributes& set_window(const std::vector<T>& to) {
    return SetFractions("window", to);
  }
  Resample_attributes& set_stride(const Integers& to) {
    return SetFractions("stride", to);
  }
  template <typename T = Fraction>
  Resample_attributes& set_stride(const std::vector<T>& to) {
    return SetFractions("stride", to);
  }
  Resample_attributes& set_pre_padding(const Integers& to) {
    return SetFractions("pre_padding", to);
  }
  template <typename T = Fraction>
  Resample_attributes& set_pre_padding(const std::vector<T>& to) {
    return SetFractions("pre_padding", to);
  }
  Resample_attributes& set_post_padding(const Integers& to) {
    return SetFractions("post_padding", to);
  }
  template <typename T = Fraction>
  Resample_attributes& set_post_padding(const std::vector<T>& to) {
    return SetFractions("post_padding", to);
  }
  Resample_attributes& set_generate_index(bool to) {
    return Set("generate_index", to);
  }
  Resample_attributes& set_is_inference(bool to) {
    return set_generate_index(!to);
  }

 private:
  template <typename T>
  Resample_attributes& SetFractions(const std::string& name,
                                    const std::vector<T>& list) {
    Integers numerators;
    Integers denominators;
    for (const T& entry : list) {
      if constexpr (std::is_integral_v<T>) {
        numerators.push_back(entry);
        denominators.push_back(1);
      } else {
        numerators.push_back(entry.numerator);
        denominators.push_back(entry.denominator);
      }
    }
    return Set(name, numerators).Set(name + "_denominators", denominators);
  }
};

class Reshape_attributes
    : public sednn::frontend::Attributes<Reshape_attributes> {
 public:
  Reshape_attributes& set_dim(const Integers& to) { return Set("dim", to); }
  Reshape_attributes& set_stride(const Integers& to) {
    return Set("stride", to);
  }
  Reshape_attributes& set_reshape_mode(ReshapeMode_t to) {
    return SetEnum("reshape_mode", to);
  }
  Integers get_dim() const { return Get<Integers>("dim"); }
  Integers get_stride() const { return Get<Integers>("stride"); }
  ReshapeMode_t get_reshape_mode() const {
    return GetEnum("reshape_mode", ReshapeMode_t::VIEW_ONLY);
  }
};

class Transpose_attributes
    : public sednn::frontend::Attributes<Transpose_attributes> {
 public:
  Transpose_attributes& set_permutation(const Integers& to) {
    return Set("permutation", to);
  }
  Integers get_permutation() const { return Get<Integers>("permutation"); }
};

class Slice_attributes : public sednn::frontend::Attributes<Slice_attributes> {
 public:
  // The start and the end on each axis.
  Slice_attributes& set_slices(
      const std::vector<std::pair<int64_t, int64_t>>& slices) {
    Integers starts;
    Integers stops;
    for (const auto& [start, stop] : slices) {
      starts.push_back(start);
      stops.push_back(stop);
    }
    Set("starts", starts);
    return Set("stops", stops);
  }
  Slice_attributes& set_strides(const Integers& to) { return Set("steps", to); }
};

// The result needs memory of its own, whatever `in_place_index` allows.
class Concatenate_attributes
    : public sednn::frontend::Attributes<Concatenate_attributes> {
 public:
  Concatenate_attributes& set_axis(int64_t to) { return Set("axis", to); }
  Concatenate_attributes& set_in_place_index(int64_t to) {
    return Set("in_place_index", to);
  }
};

class Layernorm_attributes
    : public sednn::frontend::NormAttributes<Layernorm_attributes> {};

class Layernorm_backward_attributes
    : public sednn::frontend::NormBackwardAttributes<
          Layernorm_backward_attributes> {};

class AdaLayernorm_attributes
    : public sednn::frontend::NormAttributes<AdaLayernorm_attributes> {};

class AdaLayernorm_backward_attributes
    : public sednn::frontend::NormBackwardAttributes<
          AdaLayernorm_backward_attributes> {};

class Instancenorm_attributes
    : public sednn::frontend::NormAttributes<Instancenorm_attributes> {};

class Instancenorm_backward_attributes
    : public sednn::frontend::NormBackwardAttributes<
          Instancenorm_backward_attributes> {};

class Rmsnorm_attributes
    : public sednn::frontend::NormAttributes<Rmsnorm_attributes> {
 public:
  Rmsnorm_attributes& set_bias(const Tensor& to) { return Set("bias", to); }
};

class Rmsnorm_backward_attributes
    : public sednn::frontend::Attributes<Rmsnorm_backward_attributes> {
 public:
  Rmsnorm_backward_attributes& has_dbias(bool to) {
    return Set("has_dbias", to);
  }
};

class Batchnorm_attributes
    : public sednn::frontend::RunningAttributes<Batchnorm_attributes> {
 public:
  Batchnorm_attributes& set_epsilon(const Tensor& to) {
    return Set("epsilon", to);
  }
  Batchnorm_attributes& set_peer_stats(const std::vector<Tensor>& to) {
    return Set("peer_stats", to);
  }
};

class Batchnorm_backward_attributes
    : public sednn::frontend::NormBackwardAttributes<
          Batchnorm_backward_attributes> {
 public:
  Batchnorm_backward_attributes& set_peer_stats(const std::vector<Tensor>& to) {
    return Set("peer_stats", to);
  }
};

class Batchnorm_inference_attributes
    : public sednn::frontend::Attributes<Batchnorm_inference_attributes> {};

class Genstats_attributes
    : public sednn::frontend::Attributes<Genstats_attributes> {};

class BN_finalize_attributes
    : public sednn::frontend::RunningAttributes<BN_finalize_attributes> {};

class DBN_weight_attributes
    : public sednn::frontend::Attributes<DBN_weight_attributes> {};

class Block_scale_quantize_attributes
    : public sednn::frontend::Attributes<Block_scale_quantize_attributes> {
 public:
  Block_scale_quantize_attributes& set_block_size(int to) {
    return Set("block_size", int64_t{to});
  }
  Block_scale_quantize_attributes& set_axis(int64_t to) {
    return Set("axis", to);
  }
  Block_scale_quantize_attributes& set_transpose(bool to) {
    return Set("transpose", to);
  }
};

class Block_scale_dequantize_attributes
    : public sednn::frontend::Attributes<Block_scale_dequantize_attributes> {
 public:
  // A block's sizes on the last axes.
  Block_scale_dequantize_attributes& set_block_size(
      const std::vector<int32_t>& to) {
    return Set("block_size", Integers(to.begin(), to.end()));
  }
  Block_scale_dequantize_attributes& set_block_size(const int32_t* to,
                                                    int32_t count = 1) {
    return Set("block_size", Integers(to, to + count));
  }
  // Sets one of those sizes. Those before it are 1 unless they are set.
  Block_scale_dequantize_attributes& set_block_size(int32_t to,
                                                    uint8_t position = 0) {
    auto sizes = Get<Integers>("block_size");
    if (sizes.size() <= position) sizes.resize(position + 1, 1);
    sizes[position] = to;
    return Set("block_size", sizes);
  }
  bool get_is_negative_scale() const { return Get<bool>("is_negative_scale"); }
  Block_scale_dequantize_attributes& set_is_negative_scale(bool to) {
    return Set("is_negative_scale", to);
  }
};

}  // namespace cudnn_frontend::graph
