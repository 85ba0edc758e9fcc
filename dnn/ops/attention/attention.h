// Attention and its gradient. docs/attention.md gives the mathematics.
#pragma once

#include <optional>

#include "dnn/ops/attention/score_mod.h"
#include "dnn/ops/constant.h"

namespace sednn {

// An entry of `block_mask` covers this many queries and keys.
inline constexpr int kMaskBlock = 128;

struct AttentionSizes {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t k_heads = 0;
  int64_t v_heads = 0;
  int64_t queries = 0;  // The most that a sample can have.
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;

  Dims scores() const { return {batch, heads, queries, keys}; }
};

// How the rows of an operand or result are found.
enum class RowStorage : uint8_t { kDense, kPacked, kPaged };

struct AttentionOp {
  bool backward = false;

  bool causal = false;
  bool bottom_right = false;
  std::optional<int64_t> window;
  std::optional<int64_t> lookahead;
  bool alibi = false;
  std::optional<Subgraph> score_mod;
  // For a backward: what stands for the derivative of `score_mod`.
  std::optional<Subgraph> score_slope;
  std::optional<Subgraph> mask_mod;
  // For a backward: how many aux operands, from the first on, get a gradient.
  std::optional<int64_t> aux_gradients;
  double dropout = 0;
  std::string generator = "philox16";
  std::optional<int64_t> max_queries;
  std::optional<int64_t> max_keys;
  std::optional<DType> type;

  // `Infer` sets these.
  AttentionSizes sizes;
  ByName<TensorType> operand_types;

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  // Nothing but cuDNN can draw its mask.
  bool IsPrimitive() const { return generator == "cudnn"; }
  std::vector<Value> Decompose(const std::vector<Value>& operands) const;
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int slot, const OperandTypes& in) const;
  double DefaultParameter(const OperandTypes& in) const;

  // The rest hold after `Infer`.

  bool has(std::string_view operand) const {
    return operand_types.contains(operand);
  }
  DType dtype() const { return operand_types.at("q").dtype; }
  bool is_fp8() const { return IsMinifloat(dtype()); }
  bool is_paged() const { return has("k_pages") || has("v_pages"); }
  bool is_packed() const { return has("q_offsets") || has("kv_offsets"); }
  // Whether a sample may have fewer queries or keys than `sizes` gives.
  bool has_lengths() const {
    return has("q_lengths") || has("kv_lengths") || is_packed();
  }
  // Whether data or a function hides scores, beside the band and the lengths.
  bool has_masks() const {
    return has("mask") || has("block_mask") || mask_mod;
  }
  // How far past the diagonal a query sees, if that is bounded.
  std::optional<int64_t> right_bound() const { return causal ? 0 : lookahead; }
  bool has_band() const { return right_bound() || window; }

  // Of a tensor with a row per query or per key, by its name.
  static bool HasRowPerKey(std::string_view tensor);
  RowStorage StorageOf(std::string_view tensor) const;

  // Why the engines that draw with Philox, a tile at a time, leave this to
  // others. Empty if they take it.
  std::string_view WhyNotTiled() const;

  std::vector<std::string_view> ResultNames() const;
  template <typename T>
  ByName<T> NamedResults(const std::vector<T>& results) const {
    ByName<T> named;
    for (const std::string_view name : ResultNames())
      named.emplace(name, results[named.size()]);
    return named;
  }
  template <typename T>
  std::vector<T> ResultsInOrder(const ByName<T>& named) const {
    std::vector<T> results;
    for (const std::string_view name : ResultNames())
      results.push_back(named.at(name));
    return results;
  }
};

// The attributes and optional operands, under their names in the text form.
// Give a backward the options of its forward.
struct AttentionOptions {
  Operand scale;  // A number or a scalar. Default 1 / sqrt(D).
  bool causal = false;
  bool bottom_right = false;
  std::optional<int64_t> window;
  std::optional<int64_t> lookahead;
  bool alibi = false;
  Value bias;
  Value mask;
  Value block_mask;
  Value sink;
  Value q_lengths;
  Value kv_lengths;
  Value q_offsets;
  Value kv_offsets;
  Value k_pages;
  Value v_pages;
  std::optional<int64_t> max_queries;
  std::optional<int64_t> max_keys;
  double dropout = 0;
  Value state;
  Value keep;
  std::string generator = "philox16";
  std::optional<Subgraph> score_mod;
  std::array<Value, std::size(kAuxOperands)> aux;
  ByName<Operand> fp8_scales;  // Such as "descale_q". Default 1.
  std::optional<DType> type;
  std::optional<Subgraph> mask_mod;
  std::optional<int64_t> aux_gradients;  // A forward ignores it.
};

std::vector<Op> AttentionOps();

// Gives o.
Value Attention(Value q, Value k, Value v,
                const AttentionOptions& options = {});
// These give every result that applies, such as "lse" or "dq".
ByName<Value> AttentionForward(Value q, Value k, Value v,
                               const AttentionOptions& options = {});
ByName<Value> AttentionBackward(Value d_o, Value q, Value k, Value v, Value o,
                                Value lse,
                                const AttentionOptions& options = {});
ByName<Value> ApplyByName(AttentionOp op, ByName<Operand> operands);

}  // namespace sednn
