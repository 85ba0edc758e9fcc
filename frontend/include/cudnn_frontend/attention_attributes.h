// The options of attention.
#pragma once

#include "arguments.h"

namespace cudnn_frontend::graph {
class Graph;
}  // namespace cudnn_frontend::graph

namespace sednn::frontend {

// The graph that it is given is valid only during the call.
using ScoreModifier = std::function<TensorPtr(
    std::shared_ptr<cudnn_frontend::graph::Graph>, TensorPtr)>;
ScoreMod ToScoreMod(ScoreModifier modifier);

template <typename Self>
class AttentionAttributes : public Attributes<Self> {
 public:
  using AttentionScoreModifier_t = ScoreModifier;

  Self& set_attn_scale(const TensorPtr& to) {
    return this->Set("attn_scale", to);
  }
  Self& set_attn_scale(float to) { return this->Set("attn_scale", double{to}); }
  Self& set_bias(const TensorPtr& to) { return this->Set("bias", to); }
  Self& set_alibi_mask(bool to) { return this->Set("use_alibi_mask", to); }
  Self& set_padding_mask(bool to) { return this->Set("use_padding_mask", to); }
  Self& set_seq_len_q(const TensorPtr& to) {
    return this->Set("seq_len_q", to);
  }
  Self& set_seq_len_kv(const TensorPtr& to) {
    return this->Set("seq_len_kv", to);
  }
  Self& set_diagonal_alignment(cudnn_frontend::DiagonalAlignment_t to) {
    return this->SetEnum("diagonal_alignment", to);
  }
  Self& set_diagonal_band_left_bound(int to) {
    return this->Set("diagonal_band_left_bound", int64_t{to});
  }
  Self& set_diagonal_band_right_bound(int to) {
    return this->Set("diagonal_band_right_bound", int64_t{to});
  }
  Self& set_sliding_window_length(int to) {
    return set_diagonal_band_left_bound(to);
  }
  Self& set_causal_mask(bool to) {
    return SetCausal(to, cudnn_frontend::DiagonalAlignment_t::TOP_LEFT);
  }
  Self& set_causal_mask_bottom_right(bool to) {
    return SetCausal(to, cudnn_frontend::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  Self& set_score_mod(ScoreModifier to) {
    return this->Set("score_mod", ToScoreMod(std::move(to)));
  }
  Self& set_dropout(float probability, const TensorPtr& seed,
                    const TensorPtr& offset) {
    this->Set("dropout_probability", double{probability});
    this->Set("seed", seed);
    return this->Set("offset", offset);
  }
  // A backward's third tensor, the inverse of the scale, is not read.
  Self& set_dropout(const TensorPtr& mask, const TensorPtr& scale,
                    const TensorPtr& /*scale_inv*/ = nullptr) {
    this->Set("dropout_mask", mask);
    return this->Set("dropout_scale", scale);
  }
  Self& set_rng_dump(const TensorPtr& to) { return this->Set("rng_dump", to); }
  Self& set_sink_token(const TensorPtr& to) {
    return this->Set("sink_token", to);
  }

 private:
  Self& SetCausal(bool is_causal,
                  cudnn_frontend::DiagonalAlignment_t alignment) {
    if (!is_causal) return static_cast<Self&>(*this);
    return set_diagonal_alignment(alignment).set_diagonal_band_right_bound(0);
  }
};

template <typename Self>
class AttentionBackwardAttributes : public AttentionAttributes<Self> {
 public:
  Self& set_dbias(const TensorPtr& to) { return this->Set("dBias", to); }
  Self& set_dsink_token(const TensorPtr& to) {
    return this->Set("dSink_token", to);
  }
  Self& set_max_total_seq_len_q(int64_t to) {
    return this->Set("max_total_seq_len_q", to);
  }
  Self& set_max_total_seq_len_kv(int64_t to) {
    return this->Set("max_total_seq_len_kv", to);
  }
  Self& set_deterministic_algorithm(bool to) {
    return this->Set("use_deterministic_algorithm", to);
  }
  Self& set_score_mod_bprop(ScoreModifier to) {
    return this->Set("score_mod_bprop", ToScoreMod(std::move(to)));
  }
};

}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

class SDPA_attributes
    : public sednn::frontend::AttentionAttributes<SDPA_attributes> {
 public:
  SDPA_attributes& set_generate_stats(bool to) {
    return Set("generate_stats", to);
  }
  SDPA_attributes& set_is_inference(bool to) { return set_generate_stats(!to); }
  SDPA_attributes& set_logit_max(const Tensor& to) {
    return Set("score_max", to);
  }
  SDPA_attributes& set_score_sum_exp(const Tensor& to) {
    return Set("score_sum_exp", to);
  }
  SDPA_attributes& set_block_mask(const Tensor& to) {
    return Set("block_mask", to);
  }
  SDPA_attributes& set_paged_attention_k_table(const Tensor& to) {
    return Set("paged_attention_k_table", to);
  }
  SDPA_attributes& set_paged_attention_v_table(const Tensor& to) {
    return Set("paged_attention_v_table", to);
  }
  SDPA_attributes& set_paged_attention_max_seq_len_kv(int to) {
    return Set("paged_attention_max_seq_len_kv", int64_t{to});
  }
  // These two choose among cuDNN's kernels for one result. Here plans do.
  SDPA_attributes& set_implementation(AttentionImplementation_t to) {
    return SetEnum("implementation", to);
  }
  SDPA_attributes& set_unfuse_fma(bool to) { return Set("unfuse_fma", to); }
};

using SDPA_fp8_attributes = SDPA_attributes;

class SDPA_backward_attributes
    : public sednn::frontend::AttentionBackwardAttributes<
          SDPA_backward_attributes> {};

class SDPA_fp8_backward_attributes
    : public sednn::frontend::AttentionBackwardAttributes<
          SDPA_fp8_backward_attributes> {};

}  // namespace cudnn_frontend::graph
