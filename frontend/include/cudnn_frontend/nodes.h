#pragma once

#include <array>

#include "attention_attributes.h"
#include "attributes.h"

namespace cudnn_frontend::graph {

// The part of `Graph` that makes tensors and adds nodes. Results start virtual,
// and one that a node does not give is null. A fault in a node's arguments is
// kept, for `validate` and the later stages to return.
class Nodes {
 public:
  using Tensor = std::shared_ptr<Tensor_attributes>;
  using In = const Tensor&;

  Tensor tensor(const Tensor_attributes& attributes);
  template <typename T, typename = sednn::frontend::IfScalar<T>>
  Tensor tensor(const T& scalar, ScalarType type) {
    return tensor(Tensor_attributes(scalar, type));
  }
  // A copy, with what was inferred and without the uid.
  Tensor tensor_like(In model, const std::string& name = "");

  Tensor pointwise(In a, const Pointwise_attributes& attributes) {
    return AddPointwise({a}, attributes);
  }
  Tensor pointwise(In a, In b, const Pointwise_attributes& attributes) {
    return AddPointwise({a, b}, attributes);
  }
  // BINARY_SELECT gives `a` where `mask` is not 0, else `b`.
  Tensor pointwise(In a, In b, In mask,
                   const Pointwise_attributes& attributes) {
    return AddPointwise({a, b, mask}, attributes);
  }
  Tensor concatenate(const std::vector<Tensor>& inputs,
                     const Concatenate_attributes& attributes) {
    return Add<1>("concatenate", attributes, {{"inputs", inputs}})[0];
  }
  Tensor conv_fprop(In image, In weight,
                    const Conv_fprop_attributes& attributes) {
    return Add<1>("conv_fprop", attributes,
                  {{"image", image}, {"weight", weight}})[0];
  }
  // Set the result's dims, here and for `conv_wgrad`.
  Tensor conv_dgrad(In loss, In filter,
                    const Conv_dgrad_attributes& attributes) {
    return Add<1>("conv_dgrad", attributes,
                  {{"loss", loss}, {"filter", filter}})[0];
  }
  Tensor conv_wgrad(In loss, In image,
                    const Conv_wgrad_attributes& attributes) {
    return Add<1>("conv_wgrad", attributes,
                  {{"loss", loss}, {"image", image}})[0];
  }
  Tensor matmul(In A, In B, const Matmul_attributes& attributes) {
    return Add<1>("matmul", attributes, {{"A", A}, {"B", B}})[0];
  }
  Tensor moe_grouped_matmul(In token, In weight, In first_token_offset,
                            In token_index, In token_ks,
                            const Moe_grouped_matmul_attributes& attributes) {
    return Add<1>("moe_grouped_matmul", attributes,
                  {{"token", token},
                   {"weight", weight},
                   {"first_token_offset", first_token_offset},
                   {"token_index", token_index},
                   {"token_ks", token_ks}})[0];
  }
  Tensor moe_grouped_matmul_bwd(
      In doutput, In token, In first_token_offset,
      const Moe_grouped_matmul_bwd_attributes& attributes) {
    return Add<1>("moe_grouped_matmul_bwd", attributes,
                  {{"doutput", doutput},
                   {"token", token},
                   {"first_token_offset", first_token_offset}})[0];
  }
  Tensor reduction(In input, const Reduction_attributes& attributes) {
    return Add<1>("reduction", attributes, {{"input", input}})[0];
  }
  // Gives y, and the indices of a maximum.
  std::array<Tensor, 2> resample(In input,
                                 const Resample_attributes& attributes) {
    return Add<2>("resample", attributes, {{"input", input}});
  }
  Tensor reshape(In input, const Reshape_attributes& attributes) {
    return Add<1>("reshape", attributes, {{"input", input}})[0];
  }
  Tensor transpose(In input, const Transpose_attributes& attributes) {
    return Add<1>("transpose", attributes, {{"input", input}})[0];
  }
  Tensor slice(In input, const Slice_attributes& attributes) {
    return Add<1>("slice", attributes, {{"input", input}})[0];
  }
  // These give y, mean and inv_variance; `rmsnorm` has no mean, and `batchnorm`
  // adds the next running mean and variance.
  std::array<Tensor, 3> layernorm(In input, In scale, In bias,
                                  const Layernorm_attributes& attributes) {
    return Add<3>("layernorm", attributes,
                  {{"input", input}, {"scale", scale}, {"bias", bias}});
  }
  std::array<Tensor, 3> adalayernorm(
      In input, In scale, In bias, const AdaLayernorm_attributes& attributes) {
    return Add<3>("adalayernorm", attributes,
                  {{"input", input}, {"scale", scale}, {"bias", bias}});
  }
  std::array<Tensor, 3> instancenorm(
      In input, In scale, In bias, const Instancenorm_attributes& attributes) {
    return Add<3>("instancenorm", attributes,
                  {{"input", input}, {"scale", scale}, {"bias", bias}});
  }
  std::array<Tensor, 2> rmsnorm(In input, In scale,
                                const Rmsnorm_attributes& attributes) {
    return Add<2>("rmsnorm", attributes, {{"input", input}, {"scale", scale}});
  }
  std::array<Tensor, 5> batchnorm(In input, In scale, In bias,
                                  const Batchnorm_attributes& attributes) {
    return Add<5>("batchnorm", attributes,
                  {{"input", input}, {"scale", scale}, {"bias", bias}});
  }
  Tensor batchnorm_inference(In input, In mean, In inv_variance, In scale,
                             In bias,
                             const Batchnorm_inference_attributes& attributes) {
    return Add<1>("batchnorm_inference", attributes,
                  {{"input", input},
                   {"mean", mean},
                   {"inv_variance", inv_variance},
                   {"scale", scale},
                   {"bias", bias}})[0];
  }
  std::array<Tensor, 2> genstats(In input,
                                 const Genstats_attributes& attributes) {
    return Add<2>("genstats", attributes, {{"input", input}});
  }
  // Gives eq_scale, eq_bias, mean, inv_variance, and the next running ones.
  std::array<Tensor, 6> bn_finalize(In sum, In sq_sum, In scale, In bias,
                                    In epsilon, In accum_count,
                                    const BN_finalize_attributes& attributes) {
    return Add<6>("bn_finalize", attributes,
                  {{"sum", sum},
                   {"sq_sum", sq_sum},
                   {"scale", scale},
                   {"bias", bias},
                   {"epsilon", epsilon},
                   {"accum_count", accum_count}});
  }
  // Gives dscale, dbias, eq_scale_dy, eq_scale_x and eq_bias.
  std::array<Tensor, 5> dbn_weight(In grad, In input, In mean, In inv_variance,
                                   In scale,
                                   const DBN_weight_attributes& attributes) {
    return Add<5>("dbn_weight", attributes,
                  {{"grad", grad},
                   {"input", input},
                   {"mean", mean},
                   {"inv_variance", inv_variance},
                   {"scale", scale}});
  }
  // These give dx, dscale and dbias.
  std::array<Tensor, 3> layernorm_backward(
      In grad, In input, In scale,
      const Layernorm_backward_attributes& attributes) {
    return Add<3>("layernorm_backward", attributes,
                  {{"grad", grad}, {"input", input}, {"scale", scale}});
  }
  std::array<Tensor, 3> adalayernorm_backward(
      In grad, In input, In scale,
      const AdaLayernorm_backward_attributes& attributes) {
    return Add<3>("adalayernorm_backward", attributes,
                  {{"grad", grad}, {"input", input}, {"scale", scale}});
  }
  std::array<Tensor, 3> instancenorm_backward(
      In grad, In input, In scale,
      const Instancenorm_backward_attributes& attributes) {
    return Add<3>("instancenorm_backward", attributes,
                  {{"grad", grad}, {"input", input}, {"scale", scale}});
  }
  std::array<Tensor, 3> batchnorm_backward(
      In grad, In input, In scale,
      const Batchnorm_backward_attributes& attributes) {
    return Add<3>("batchnorm_backward", attributes,
                  {{"grad", grad}, {"input", input}, {"scale", scale}});
  }
  std::array<Tensor, 3> rmsnorm_backward(
      In grad, In input, In scale, In inv_variance,
      const Rmsnorm_backward_attributes& attributes) {
    return Add<3>("rmsnorm_backward", attributes,
                  {{"grad", grad},
                   {"input", input},
                   {"scale", scale},
                   {"inv_variance", inv_variance}});
  }
  std::array<Tensor, 2> block_scale_quantize(
      In input, const Block_scale_quantize_attributes& attributes) {
    return Add<2>("block_scale_quantize", attributes, {{"input", input}});
  }
  Tensor block_scale_dequantize(
      In input, In descale,
      const Block_scale_dequantize_attributes& attributes) {
    return Add<1>("block_scale_dequantize", attributes,
                  {{"input", input}, {"descale", descale}})[0];
  }
  // Gives o and stats.
  std::array<Tensor, 2> sdpa(In q, In k, In v,
                             const SDPA_attributes& attributes) {
    return Add<2>("sdpa", attributes, {{"q", q}, {"k", k}, {"v", v}});
  }
  std::array<Tensor, 3> sdpa_backward(
      In q, In k, In v, In o, In dO, In stats,
      const SDPA_backward_attributes& attributes) {
    return Add<3>(
        "sdpa_backward", attributes,
        {{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"dO", dO}, {"stats", stats}});
  }
  // Gives o, stats, amax_s and amax_o.
  std::array<Tensor, 4> sdpa_fp8(In q, In k, In v, In descale_q, In descale_k,
                                 In descale_v, In descale_s, In scale_s,
                                 In scale_o,
                                 const SDPA_fp8_attributes& attributes) {
    return Add<4>("sdpa_fp8", attributes,
                  {{"q", q},
                   {"k", k},
                   {"v", v},
                   {"descale_q", descale_q},
                   {"descale_k", descale_k},
                   {"descale_v", descale_v},
                   {"descale_s", descale_s},
                   {"scale_s", scale_s},
                   {"scale_o", scale_o}});
  }
  // With block scales. Gives o, stats and amax_o.
  std::array<Tensor, 3> sdpa_fp8(In q, In k, In v, In descale_q, In descale_k,
                                 In descale_v,
                                 const SDPA_fp8_attributes& attributes) {
    return Add<3>("sdpa_mxfp8", attributes,
                  {{"q", q},
                   {"k", k},
                   {"v", v},
                   {"descale_q", descale_q},
                   {"descale_k", descale_k},
                   {"descale_v", descale_v}});
  }
  // Gives dq, dk, dv, their amaxes, and amax_dp.
  std::array<Tensor, 7> sdpa_fp8_backward(
      In q, In k, In v, In o, In dO, In stats, In descale_q, In descale_k,
      In descale_v, In descale_o, In descale_dO, In descale_s, In descale_dP,
      In scale_s, In scale_dQ, In scale_dK, In scale_dV, In scale_dP,
      const SDPA_fp8_backward_attributes& attributes) {
    return Add<7>("sdpa_fp8_backward", attributes,
                  {{"q", q},
                   {"k", k},
                   {"v", v},
                   {"o", o},
                   {"dO", dO},
                   {"stats", stats},
                   {"descale_q", descale_q},
                   {"descale_k", descale_k},
                   {"descale_v", descale_v},
                   {"descale_o", descale_o},
                   {"descale_dO", descale_dO},
                   {"descale_s", descale_s},
                   {"descale_dP", descale_dP},
                   {"scale_s", scale_s},
                   {"scale_dQ", scale_dQ},
                   {"scale_dK", scale_dK},
                   {"scale_dV", scale_dV},
                   {"scale_dP", scale_dP}});
  }
  // With block scales. Gives dq, dk, dv and their amaxes.
  std::array<Tensor, 6> sdpa_fp8_backward(
      In q, In q_T, In k, In k_T, In v, In o_f16, In dO_f16, In dO, In dO_T,
      In stats, In descale_q, In descale_q_T, In descale_k, In descale_k_T,
      In descale_v, In descale_dO, In descale_dO_T,
      const SDPA_fp8_backward_attributes& attributes) {
    return Add<6>("sdpa_mxfp8_backward", attributes,
                  {{"q", q},
                   {"q_T", q_T},
                   {"k", k},
                   {"k_T", k_T},
                   {"v", v},
                   {"o_f16", o_f16},
                   {"dO_f16", dO_f16},
                   {"dO", dO},
                   {"dO_T", dO_T},
                   {"stats", stats},
                   {"descale_q", descale_q},
                   {"descale_q_T", descale_q_T},
                   {"descale_k", descale_k},
                   {"descale_k_T", descale_k_T},
                   {"descale_v", descale_v},
                   {"descale_dO", descale_dO},
                   {"descale_dO_T", descale_dO_T}});
  }
  std::array<Tensor, 2> scaled_dot_product_flash_attention(
      In q, In k, In v, const SDPA_attributes& attributes) {
    return sdpa(q, k, v, attributes);
  }
  std::array<Tensor, 3> scaled_dot_product_flash_attention_backward(
      In q, In k, In v, In o, In dO, In stats,
      const SDPA_backward_attributes& attributes) {
    return sdpa_backward(q, k, v, o, dO, stats, attributes);
  }

 protected:
  explicit Nodes(std::shared_ptr<sednn::frontend::StagedGraph> staged)
      : staged_(std::move(staged)) {}

  std::shared_ptr<sednn::frontend::StagedGraph> staged_;  // Never null.

 private:
  template <size_t kCount, typename Options>
  std::array<Tensor, kCount> Add(const char* kind, const Options& options,
                                 sednn::frontend::Arguments operands) {
    operands.insert(options.arguments().begin(), options.arguments().end());
    std::array<Tensor, kCount> results;
    AddNode(kind, operands, results.data(), kCount);
    return results;
  }
  void AddNode(const char* kind, const sednn::frontend::Arguments& arguments,
               Tensor* results, size_t count);
  Tensor AddPointwise(const std::vector<Tensor>& inputs,
                      const Pointwise_attributes& attributes);
};

}  // namespace cudnn_frontend::graph
