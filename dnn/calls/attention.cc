// XLA's four builders of attention graphs.
#include <cmath>

#include "dnn/calls/build_graph.h"
#include "dnn/calls/dropout_state.h"
#include "dnn/calls/translator.h"
#include "dnn/compiler/target.h"
#include "dnn/dnn_support.h"
#include "dnn/graph/strides.h"
#include "dnn/graph_builders.h"
#include "dnn/ops/attention/packing.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

constexpr int64_t kDropoutIncrement = 16;

// With a seed, the graph's dropout state starts from it.
absl::StatusOr<DnnGraph> Built(
    DnnSupport& dnn, Translator&& t, bool deterministic = false,
    std::optional<int64_t> dropout_seed = std::nullopt) {
  ASSIGN_OR_RETURN(DnnGraph built,
                   BuildGraph(dnn, std::move(t), deterministic));
  if (const StreamExecutor* executor = dnn.target().executor;
      dropout_seed && executor != nullptr) {
    RETURN_IF_ERROR(built.InitDropoutState(executor->device_ordinal() + 1,
                                           *dropout_seed, kDropoutIncrement));
  }
  return built;
}

bool IsTable(const ScoreModFunc& mod, std::string_view aux) {
  std::set<int> counts = IndexCounts(mod.function, aux);
  counts.merge(IndexCounts(mod.mask, aux));
  return !counts.empty() && *counts.rbegin() > 0;
}

// What the four attention builders share. Its methods declare operands, so
// their order is that of the uids.
class AttentionTranslator : public Translator {
 public:
  AttentionTranslator(double scale, FMHAMaskKind mask, int window = 0,
                      int segments = 1)
      : Translator("attention"),
        padded_(mask == FMHAMaskKind::PADDING ||
                mask == FMHAMaskKind::PADDING_CAUSAL),
        segments_(segments) {
    if (mask > FMHAMaskKind::ALIBI)
      Check(
          Invalid("FMHAMaskKind %d is not supported", static_cast<int>(mask)));
    if (window < 0 || segments < 1)
      Check(
          Invalid("sliding_window_length must be 0 or more, and "
                  "max_seg_per_batch 1 or more, got %d and %d",
                  window, segments));
    options.scale = scale;
    options.causal = mask >= FMHAMaskKind::CAUSAL;
    options.alibi = mask == FMHAMaskKind::ALIBI;
    if (window > 0) options.window = window;
  }

  bool packed() const { return segments_ > 1; }

  // [b, h, s, d], or if it is packed, [1, h, b s, d].
  Value Rows(const std::string& name, const TensorDescriptor& tensor) {
    const Value x = Input(name, tensor);
    if (tensor.ndims() != 4)
      Check(Invalid("%s must come out as [b, h, s, d], got %s", name,
                    ToString(tensor.dimensions())));
    if (!status().ok()) return x;
    if (name == "q") q_ = tensor;
    if (name == "k") k_ = tensor;
    const Dims& d = tensor.dimensions();
    return packed() ? Reshape(Transpose(x, {1, 0, 2, 3}),
                              {1, d[1], d[0] * d[2], d[3]})
                    : x;
  }

  // `like` is the operand whose batch and length it has.
  void GiveRows(const std::string& name, Value value,
                const TensorDescriptor& like, const TensorDescriptor& tensor) {
    if (packed() && status().ok()) {
      const Dims& d = like.dimensions();
      value = Transpose(
          Reshape(value, {value.dims()[1], d[0], d[2], value.dims()[3]}),
          {1, 0, 2, 3});
    }
    Output(name, value, tensor);
  }

  // These need q and k.

  void Lengths(bool paged = false) {
    if (!status().ok() || !(padded_ || paged || packed())) return;
    options.q_lengths = Input("q_lengths", {DataType::kInt32, Dims{samples()}});
    options.kv_lengths =
        Input("kv_lengths", {DataType::kInt32, Dims{samples()}});
    if (!packed()) return;
    options.q_offsets = TokenOffsets("q", q_);
    options.kv_offsets = TokenOffsets("kv", k_);
    options.max_queries = q_.dimensions()[2];
    options.max_keys = k_.dimensions()[2];
  }

  // The statistics lie as the first three axes of the probabilities do.
  Value Stats(const MatmulTensorDescriptor& p) {
    const TensorDescriptor scores = p.AsOperand(/*is_lhs=*/false);
    Check(WithContext("p", scores.status()));
    if (!status().ok()) return Input("stats", {DataType::kFloat, Dims{}});
    Dims dims = q_.dimensions();
    dims[3] = k_.dimensions()[2];
    if (scores.dimensions() != dims)
      Check(Invalid("p must come out as %s, got %s", ToString(dims),
                    ToString(scores.dimensions())));
    Dims order = scores.minor_to_major();
    std::erase(order, 3);
    return Input("stats",
                 TensorDescriptor::For(DataType::kFloat,
                                       {samples(), dims[1], dims[2]}, order));
  }

  // Between XLA's statistics, [samples, h, s], and those of packed tokens.
  Value UnpackStats(Value lse) {
    if (!packed() || !status().ok()) return lse;
    const int64_t heads = lse.dims()[1];
    const int64_t longest = q_.dimensions()[2];
    return Reshape(
        UnpackRows(Reshape(lse, {1, heads, lse.dims()[2], 1}),
                   options.q_offsets, options.q_lengths, longest, -INFINITY),
        {samples(), heads, longest});
  }
  Value PackStats(Value stats) {
    if (!packed() || !status().ok()) return stats;
    const Dims& q = q_.dimensions();
    return Reshape(PackRows(Reshape(stats, {samples(), q[1], q[2], 1}),
                            options.q_offsets, q[0] * q[2]),
                   {1, q[1], q[0] * q[2]});
  }

  void Extras(const ScoreModFunc* mod) {
    if (mod == nullptr) return;
    options.score_mod = mod->function;
    options.mask_mod = mod->mask;
    options.aux_gradients = std::ssize(mod->gradients);
    if (mod->extras.size() > options.aux.size())
      return Check(Invalid("a score modification takes up to %d extras, got %d",
                           options.aux.size(), mod->extras.size()));
    for (size_t i = 0; i < mod->extras.size(); ++i) {
      Value& aux = options.aux[i];
      aux = Input(absl::StrCat("extra ", i), mod->extras[i]);
      if (IsTable(*mod, kAuxOperands[i])) continue;
      Dims dims = mod->extras[i].dimensions();
      if (dims.size() < 4) dims.resize(4, 1);
      aux = Reshape(aux, dims);
    }
  }
  void GiveExtraGradients(const ScoreModFunc* mod,
                          const ByName<Value>& results) {
    for (size_t i = 0; mod != nullptr && i < mod->gradients.size(); ++i) {
      Output(absl::StrCat("gradient of extra ", i),
             Reshape(results.at(absl::StrCat("daux", i)),
                     mod->extras[i].dimensions()),
             mod->gradients[i]);
    }
  }

  void Dropout(bool used, std::optional<double> rate) {
    if (!used) return;
    if (!rate) Check(Invalid("use_dropout needs a dropout_rate"));
    options.dropout = rate.value_or(0);
    options.state = DropoutState::Declare(builder());
  }

  void Scales(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names)
      options.fp8_scales[name] =
          Input(std::string(name), {DataType::kFloat, Dims{}});
  }
  void GiveAmaxes(const ByName<Value>& results,
                  std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names)
      Output(std::string(name), results.at(name), {DataType::kFloat, Dims{}});
  }

  AttentionOptions options;

 private:
  int64_t samples() const { return q_.dimensions()[0] * segments_; }

  // XLA's offsets count elements of q or k. This gives them in tokens, which
  // hold for tensors of any head size.
  Value TokenOffsets(const std::string& side, const TensorDescriptor& tensor) {
    const Dims& dims = tensor.dimensions();
    const Dims strides = tensor.GetLogicalStrides();
    if (dims[0] > 1 && strides[0] != dims[2] * strides[2]) {
      Check(
          Invalid("to be packed, the tokens of %s must follow each other "
                  "across the batch, but its strides are %s",
                  side, ToString(strides)));
    }
    return Input(side + "_offsets", {DataType::kInt32, Dims{samples() + 1}}) /
           static_cast<double>(strides[2]);
  }

  bool padded_;
  int segments_;
  TensorDescriptor q_;
  TensorDescriptor k_;
};

// [b, 1, pages, 1] as [b, pages].
Value PageTable(Translator& t, const std::string& name,
                const TensorDescriptor& table) {
  const Value pages = t.Input(name, table);
  return pages.type().rank() == 0 ? pages
                                  : Reshape(pages, {pages.dims()[0], -1});
}

absl::Status CheckFp8(const MatmulTensorDescriptor& q, FMHAMaskKind mask) {
  if (q.type() != DataType::kF8E4M3FN && q.type() != DataType::kF8E5M2)
    return Invalid("q must be FP8");
  if (mask != FMHAMaskKind::PADDING && mask != FMHAMaskKind::PADDING_CAUSAL)
    return absl::OkStatus();
  return Invalid(
      "the FP8 builders have no operands for the lengths of a padding mask; "
      "the op `attention` has");
}

}  // namespace

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionOperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_descriptor,
    const MatmulTensorDescriptor& k_descriptor,
    const MatmulTensorDescriptor& v_descriptor,
    const TensorDescriptor& o_descriptor,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& stats_descriptor,
    const std::optional<TensorDescriptor>& page_table_k_descriptor,
    const std::optional<TensorDescriptor>& page_table_v_descriptor,
    double scale, bool use_dropout, std::optional<double> dropout_rate,
    FMHAMaskKind mask_type, int sliding_window_length, int max_seg_per_batch,
    const ScoreModFunc* score_mod) {
  AttentionTranslator t(scale, mask_type, sliding_window_length,
                        max_seg_per_batch);
  const bool paged = page_table_k_descriptor && page_table_v_descriptor;
  if (!paged && (page_table_k_descriptor || page_table_v_descriptor))
    return Invalid("paging needs both page tables");
  if (paged && t.packed()) return Invalid("a paged cache cannot be packed too");
  const TensorDescriptor queries = q_descriptor.AsOperand(/*is_lhs=*/true);
  const Value q = t.Rows("q", queries);
  const Value k = t.Rows("k", k_descriptor.AsOperand(/*is_lhs=*/true));
  const Value v = t.Rows("v", v_descriptor.AsOperand(/*is_lhs=*/false));
  if (bias_descriptor) t.options.bias = t.Input("bias", *bias_descriptor);
  t.Lengths(paged);
  if (page_table_k_descriptor)
    t.options.k_pages = PageTable(t, "k_pages", *page_table_k_descriptor);
  if (page_table_v_descriptor)
    t.options.v_pages = PageTable(t, "v_pages", *page_table_v_descriptor);
  t.Extras(score_mod);
  t.Dropout(use_dropout, dropout_rate);
  const ByName<Value> results = AttentionForward(q, k, v, t.options);
  RETURN_IF_ERROR(t.status());
  t.GiveRows("o", results.at("o"), queries, o_descriptor);
  if (stats_descriptor)
    t.Output("stats", t.UnpackStats(results.at("lse")), *stats_descriptor);
  return Built(dnn_support, std::move(t), /*deterministic=*/false,
               use_dropout ? std::optional(0) : std::nullopt);
}

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionBackwardOperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_desc,
    const MatmulTensorDescriptor& k_desc, const MatmulTensorDescriptor& p_desc,
    const MatmulTensorDescriptor& v_desc, const MatmulTensorDescriptor& do_desc,
    const TensorDescriptor& dq_desc, const TensorDescriptor& dk_desc,
    const TensorDescriptor& dv_desc,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& dbias_descriptor,
    std::optional<double> dropout_rate, std::optional<int64_t> seed,
    double scale, bool use_dropout, bool use_bias, FMHAMaskKind mask_type,
    bool force_deterministic, int sliding_window_length, int max_seg_per_batch,
    const ScoreModFunc* score_mod) {
  if (use_bias != bias_descriptor.has_value() ||
      (dbias_descriptor && !use_bias))
    return Invalid(
        "use_bias needs a bias descriptor, and it and dbias need use_bias");
  AttentionTranslator t(scale, mask_type, sliding_window_length,
                        max_seg_per_batch);
  const TensorDescriptor queries = q_desc.AsOperand(/*is_lhs=*/false);
  const TensorDescriptor keys = k_desc.AsOperand(/*is_lhs=*/false);
  const TensorDescriptor outputs = do_desc.AsOperand(/*is_lhs=*/false);
  const Value q = t.Rows("q", queries);
  const Value k = t.Rows("k", keys);
  const Value v = t.Rows("v", v_desc.AsOperand(/*is_lhs=*/true));
  const Value stats = t.Stats(p_desc);
  const Value d_o = t.Rows("do", outputs);
  if (bias_descriptor) t.options.bias = t.Input("bias", *bias_descriptor);
  const Value o = t.Rows("o", outputs);
  t.Lengths();
  t.Extras(score_mod);
  t.Dropout(use_dropout, dropout_rate);
  const ByName<Value> results =
      AttentionBackward(d_o, q, k, v, o, t.PackStats(stats), t.options);
  RETURN_IF_ERROR(t.status());
  t.GiveRows("dq", results.at("dq"), queries, dq_desc);
  t.GiveRows("dk", results.at("dk"), keys, dk_desc);
  t.GiveRows("dv", results.at("dv"), keys, dv_desc);
  if (dbias_descriptor)
    t.Output("dbias", results.at("dbias"), *dbias_descriptor);
  t.GiveExtraGradients(score_mod, results);
  return Built(dnn_support, std::move(t), force_deterministic,
               use_dropout ? std::optional(seed.value_or(0)) : std::nullopt);
}

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionF8OperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_descriptor,
    const MatmulTensorDescriptor& k_descriptor,
    const MatmulTensorDescriptor& v_descriptor,
    const TensorDescriptor& o_descriptor,
    const std::optional<TensorDescriptor>& stats_descriptor, double scale,
    FMHAMaskKind mask_type) {
  RETURN_IF_ERROR(CheckFp8(q_descriptor, mask_type));
  AttentionTranslator t(scale, mask_type);
  const Value q = t.Rows("q", q_descriptor.AsOperand(/*is_lhs=*/true));
  const Value k = t.Rows("k", k_descriptor.AsOperand(/*is_lhs=*/true));
  const Value v = t.Rows("v", v_descriptor.AsOperand(/*is_lhs=*/false));
  t.Scales({"descale_q", "descale_k", "descale_v", "descale_s", "scale_s",
            "scale_o"});
  t.options.type = Memory(o_descriptor).dtype;
  const ByName<Value> results = AttentionForward(q, k, v, t.options);
  RETURN_IF_ERROR(t.status());
  t.Output("o", results.at("o"), o_descriptor);
  t.GiveAmaxes(results, {"amax_s", "amax_o"});
  if (stats_descriptor) t.Output("stats", results.at("lse"), *stats_descriptor);
  return Built(dnn_support, std::move(t));
}

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionBackwardF8OperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_desc,
    const MatmulTensorDescriptor& k_desc, const MatmulTensorDescriptor& p_desc,
    const MatmulTensorDescriptor& v_desc, const MatmulTensorDescriptor& do_desc,
    const TensorDescriptor& dq_desc, const TensorDescriptor& dk_desc,
    const TensorDescriptor& dv_desc, double scale, FMHAMaskKind mask_type) {
  RETURN_IF_ERROR(CheckFp8(q_desc, mask_type));
  AttentionTranslator t(scale, mask_type);
  const Value q = t.Rows("q", q_desc.AsOperand(/*is_lhs=*/false));
  const Value k = t.Rows("k", k_desc.AsOperand(/*is_lhs=*/false));
  const Value v = t.Rows("v", v_desc.AsOperand(/*is_lhs=*/true));
  const Value o = t.Rows("o", do_desc.AsOperand(/*is_lhs=*/false));
  const Value d_o = t.Rows("do", do_desc.AsOperand(/*is_lhs=*/false));
  const Value stats = t.Stats(p_desc);
  t.Scales({"descale_q", "descale_k", "descale_v", "descale_s", "descale_o",
            "descale_do", "descale_dp", "scale_s", "scale_dp", "scale_dq",
            "scale_dk", "scale_dv"});
  t.options.type = Memory(dq_desc).dtype;
  const ByName<Value> results =
      AttentionBackward(d_o, q, k, v, o, stats, t.options);
  RETURN_IF_ERROR(t.status());
  t.Output("dq", results.at("dq"), dq_desc);
  t.Output("dk", results.at("dk"), dk_desc);
  t.Output("dv", results.at("dv"), dv_desc);
  t.GiveAmaxes(results, {"amax_dq", "amax_dk", "amax_dv", "amax_dp"});
  return Built(dnn_support, std::move(t));
}

}  // namespace sednn::dnn
