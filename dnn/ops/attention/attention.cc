#include "dnn/ops/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/attention/rules.h"
#include "support/status.h"

namespace sednn {
namespace {

OpInfo AttentionInfo(bool backward) {
  OpInfo info = {
      "attention",
      OpKind::kAnchor,
      {{"q"}, {"k"}, {"v"}},
      "softmax(scale q kᵀ) v, for q [B, H, Sq, D], k [B, Hk, Skv, D] and v [B, "
      "Hv, Skv, Dv]. lse [B, H, Sq] is the natural log of each row's sum of "
      "exponentials. The amaxes are given only for FP8, and next_state and "
      "keep only with `state`.",
      {"o", "lse", "amax_s", "amax_o", "next_state", "keep", "max", "sum"}};
  std::vector<std::string_view> scales = {"descale_q", "descale_k", "descale_v",
                                          "scale_s", "descale_s"};
  if (backward) {
    info = {
        "attention_backward",
        OpKind::kAnchor,
        {{"do"}, {"q"}, {"k"}, {"v"}, {"o"}, {"lse", OperandSpec::kControl}},
        "The gradients, from the forward's operands, options and results. "
        "dbias and dsink are given only with their operands, the amaxes only "
        "for FP8, and as many of daux0 to daux3 as `aux_gradients` says.",
        {"dq", "dk", "dv", "dbias", "dsink", "amax_dq", "amax_dk", "amax_dv",
         "amax_dp", "daux0", "daux1", "daux2", "daux3"}};
    scales.insert(scales.end(),
                  {"descale_o", "descale_do", "scale_dp", "descale_dp",
                   "scale_dq", "scale_dk", "scale_dv"});
  } else {
    scales.emplace_back("scale_o");
  }
  const auto add = [&](absl::Span<const std::string_view> names,
                       DType number_type) {
    for (const std::string_view name : names) {
      info.operands.push_back({.name = name,
                               .role = OperandSpec::kOptional,
                               .number_type = number_type});
    }
  };
  info.operands.push_back({"scale", OperandSpec::kParameter});
  add({"bias", "mask", "block_mask", "sink"}, kF32);
  add({"q_lengths", "kv_lengths", "q_offsets", "kv_offsets", "k_pages",
       "v_pages", "state"},
      kI32);
  add({"keep"}, kF32);
  add(kAuxOperands, kF32);
  add(scales, kF32);
  return info;
}

ByName<Value> ApplyOptions(bool backward, ByName<Operand> operands,
                           const AttentionOptions& o) {
  operands.insert({{"scale", o.scale},
                   {"bias", o.bias},
                   {"mask", o.mask},
                   {"block_mask", o.block_mask},
                   {"sink", o.sink},
                   {"q_lengths", o.q_lengths},
                   {"kv_lengths", o.kv_lengths},
                   {"q_offsets", o.q_offsets},
                   {"kv_offsets", o.kv_offsets},
                   {"k_pages", o.k_pages},
                   {"v_pages", o.v_pages},
                   {"state", o.state},
                   {"keep", o.keep}});
  for (size_t i = 0; i < o.aux.size(); ++i)
    operands[kAuxOperands[i]] = o.aux[i];
  operands.insert(o.fp8_scales.begin(), o.fp8_scales.end());
  return ApplyByName(
      {.backward = backward,
       .causal = o.causal,
       .bottom_right = o.bottom_right,
       .window = o.window,
       .lookahead = o.lookahead,
       .alibi = o.alibi,
       .score_mod = o.score_mod,
       .mask_mod = o.mask_mod,
       .aux_gradients = backward ? o.aux_gradients : std::nullopt,
       .dropout = o.dropout,
       .generator = o.generator,
       .max_queries = o.max_queries,
       .max_keys = o.max_keys,
       .type = o.type},
      std::move(operands));
}

}  // namespace

const OpInfo& AttentionOp::Info() const {
  static const OpInfo infos[] = {AttentionInfo(false), AttentionInfo(true)};
  return infos[backward];
}

std::vector<Field> AttentionOp::Fields() {
  std::vector<Field> fields = {{"causal", &causal},
                               {"bottom_right", &bottom_right},
                               {"window", &window, "none"},
                               {"lookahead", &lookahead, "none"},
                               {"alibi", &alibi},
                               {"score_mod", &score_mod, "none"},
                               {"dropout", &dropout},
                               {"generator", &generator},
                               {"max_queries", &max_queries, "auto"},
                               {"max_keys", &max_keys, "auto"},
                               {"type", &type, "auto"}};
  if (backward) fields.push_back({"score_slope", &score_slope, "none"});
  fields.push_back({"mask_mod", &mask_mod, "none"});
  if (backward) fields.push_back({"aux_gradients", &aux_gradients, "0"});
  return fields;
}

bool AttentionOp::HasRowPerKey(std::string_view tensor) {
  return tensor == "k" || tensor == "v" || tensor == "dk" || tensor == "dv";
}

RowStorage AttentionOp::StorageOf(std::string_view tensor) const {
  const bool per_key = HasRowPerKey(tensor);
  if (per_key && has(tensor.ends_with('k') ? "k_pages" : "v_pages"))
    return RowStorage::kPaged;
  return has(per_key ? "kv_offsets" : "q_offsets") ? RowStorage::kPacked
                                                   : RowStorage::kDense;
}

std::string_view AttentionOp::WhyNotTiled() const {
  if (generator == "cudnn") return "cannot draw the mask of generator=cudnn";
  return backward && is_paged() ? "needs the pages of a backward gathered" : "";
}

std::vector<std::string_view> AttentionOp::ResultNames() const {
  std::vector<std::string_view> names = Info().results;
  std::erase_if(names, [&](std::string_view name) {
    if (name == "next_state" || name == "keep") return !has("state");
    if (name == "dbias" || name == "dsink") return !has(name.substr(1));
    if (name.starts_with("daux"))
      return name.back() - '0' >= aux_gradients.value_or(0);
    return name.starts_with("amax") && !is_fp8();
  });
  return names;
}

absl::StatusOr<Types> AttentionOp::Infer(const OperandTypes& in) {
  operand_types.clear();
  for (size_t slot = 0; slot < in.size(); ++slot) {
    if (in.has(slot)) operand_types[Info().operands[slot].name] = in[slot];
  }
  RETURN_IF_ERROR(ResolveAttention(*this));

  const DType wide = AccumulatorType(dtype());
  const Dims& q = operand_types.at("q").dims;
  const auto type_of = [&](std::string_view result) -> TensorType {
    if (result.starts_with("amax")) return {kF32, {}};
    if (result == "next_state") return operand_types.at("state");
    if (result == "keep") return {kF32, sizes.scores()};
    if (result == "dbias" || result == "dsink" || result.starts_with("daux"))
      return operand_types.at(result.substr(1));
    const DType stored = type.value_or(dtype());
    if (backward) return {stored, operand_types.at(result.substr(1)).dims};
    if (result == "o") return {stored, {q[0], q[1], q[2], sizes.value_size}};
    return {wide, {q[0], q[1], q[2]}};
  };
  Types results;
  for (const std::string_view name : ResultNames())
    results.push_back(type_of(name));
  return results;
}

double AttentionOp::Flops(const OperandTypes&, const Types&) const {
  const auto rows = [&](std::string_view tensor, int64_t most) {
    const auto tokens = static_cast<double>(operand_types.at(tensor).dims[2]);
    return StorageOf(tensor) == RowStorage::kPacked
               ? std::min(tokens / static_cast<double>(
                                       std::max<int64_t>(sizes.batch, 1)),
                          static_cast<double>(most))
               : static_cast<double>(most);
  };
  const double queries = rows("q", sizes.queries);
  double keys = rows("k", sizes.keys);
  if (causal) {
    const double square = std::min(queries, keys);
    const double before = bottom_right ? keys - square : 0;
    keys = before + square - square * (square - 1) / 2 / std::max(queries, 1.0);
  }
  if (window && right_bound())
    keys = std::min(keys, static_cast<double>(*window + lookahead.value_or(0)));
  const int64_t depth = backward ? 3 * sizes.head_size + 2 * sizes.value_size
                                 : sizes.head_size + sizes.value_size;
  return 2 * queries * keys * static_cast<double>(sizes.batch * sizes.heads) *
         static_cast<double>(depth);
}

std::optional<Range> AttentionOp::ValidRange(int slot,
                                             const OperandTypes& in) const {
  const std::string_view name = Info().operands[slot].name;
  const auto size = [&](std::string_view tensor, int axis) {
    return static_cast<double>(operand_types.at(tensor).dims[axis]);
  };
  // Long enough to time the whole of the work, and short enough to mask some.
  const auto nearly = [](int64_t most) {
    return Range{std::floor(0.95 * static_cast<double>(most)),
                 static_cast<double>(most)};
  };
  if (name == "scale")
    return Range{DefaultParameter(in) / 2, DefaultParameter(in) * 2};
  if (name == "q_lengths") return nearly(sizes.queries);
  if (name == "kv_lengths") return nearly(sizes.keys);
  if (name == "q_offsets") return Range{0, size("q", 2), true};
  if (name == "kv_offsets")
    return Range{0, size(has("k_pages") ? "v" : "k", 2), true};
  if (name.ends_with("_pages")) return Range{0, size(name.substr(0, 1), 0) - 1};
  if (name == "lse") {
    const double least =
        std::log(static_cast<double>(sizes.keys + 1)) + (is_fp8() ? 4 : 0.5);
    return Range{least, least + 1};
  }
  // These keep what is rounded to FP8 clear of its subnormals and its limit.
  if (name == "descale_q") return Range{1.5, 2};
  if (name == "scale_s" || name == "scale_dp") return Range{64, 128};
  if (name == "descale_s" || name == "descale_dp")
    return Range{1.0 / 128, 1.0 / 64};
  if (name.starts_with("scale_")) return Range{4, 8};
  if (name == "descale_o") return Range{1.0 / 8, 1.0 / 4};
  if (name.starts_with("descale_")) return Range{0.75, 1.25};
  return std::nullopt;
}

double AttentionOp::DefaultParameter(const OperandTypes& in) const {
  const TensorType& q = in[backward ? 1 : 0];
  const int64_t size = q.rank() == 0 ? 1 : q.dims.back();
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(size, 1)));
}

std::vector<Op> AttentionOps() {
  return {AttentionOp{}, AttentionOp{.backward = true}};
}

ByName<Value> ApplyByName(AttentionOp op, ByName<Operand> operands) {
  GraphBuilder* const builder = operands["q"].value.builder();
  op.operand_types = {{"q", {}}};
  std::vector<Operand> slots;
  for (const OperandSpec& spec : op.Info().operands) {
    const Operand& operand = slots.emplace_back(operands[spec.name]);
    if (operand.value || operand.number)
      op.operand_types[spec.name] = operand.value.type();
    operands.erase(spec.name);
  }
  if (builder != nullptr && !operands.empty()) {
    builder->Fail(Invalid("%s has no operand \"%s\"", op.Info().name,
                          operands.begin()->first));
  }
  return op.NamedResults(Apply(op, std::move(slots)));
}

Value Attention(Value q, Value k, Value v, const AttentionOptions& options) {
  return AttentionForward(q, k, v, options).at("o");
}

ByName<Value> AttentionForward(Value q, Value k, Value v,
                               const AttentionOptions& options) {
  return ApplyOptions(false, {{"q", q}, {"k", k}, {"v", v}}, options);
}

ByName<Value> AttentionBackward(Value d_o, Value q, Value k, Value v, Value o,
                                Value lse, const AttentionOptions& options) {
  return ApplyOptions(
      true, {{"do", d_o}, {"q", q}, {"k", k}, {"v", v}, {"o", o}, {"lse", lse}},
      options);
}

}  // namespace sednn
