#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "dnn/compiler/piece/decline.h"
#include "frontend/core/nodes/attention.h"

namespace sednn::frontend {
namespace {

struct Spelling {
  const char* role;
  const char* name;
};

constexpr Spelling kOptionalInputs[] = {{"bias", "bias"},
                                        {"block_mask", "block_mask"},
                                        {"sink", "sink_token"},
                                        {"q_lengths", "seq_len_q"},
                                        {"kv_lengths", "seq_len_kv"},
                                        {"k_pages", "paged_attention_k_table"},
                                        {"v_pages", "paged_attention_v_table"}};
// Results whose tensors the client makes.
constexpr Spelling kWrittenArguments[] = {{"rng_dump", "rng_dump"},
                                          {"max", "score_max"},
                                          {"sum", "score_sum_exp"},
                                          {"dbias", "dBias"},
                                          {"dsink", "dSink_token"}};

struct Flavor {
  explicit Flavor(std::string_view kind)
      : is_backward(kind.ends_with("backward")),
        is_fp8(absl::StrContains(kind, "_fp8")),
        is_mx(absl::StrContains(kind, "mxfp8")) {}

  bool is_backward;
  bool is_fp8;
  bool is_mx;
};

void CheckArgumentPairs(Recording& r) {
  const bool has_mod = r.Has("score_mod") || r.Has("fn");
  const int lengths = r.Has("seq_len_q") + r.Has("seq_len_kv");
  if (r.Flag("use_padding_mask")) {
    if (lengths < 2)
      r.Fail(Invalid("use_padding_mask needs seq_len_q and seq_len_kv"));
  } else if (lengths > 0 && !has_mod) {
    r.Fail(Invalid("seq_len_q and seq_len_kv need use_padding_mask"));
  }
  if (r.Has("dBias") && !r.Has("bias")) r.Fail(Invalid("dBias needs bias"));
  if (r.Has("dSink_token") && !r.Has("sink_token"))
    r.Fail(Invalid("dSink_token needs sink_token"));
  if (r.Has("score_mod_bprop") && !has_mod)
    r.Fail(Decline("score_mod_bprop needs score_mod, whose derivative it is"));
}

// With block scales, a backward's other tensors are the same values, quantized
// along another axis.
void RecordAttentionInputs(Recording& r, Flavor flavor) {
  const auto require = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) r.Input(absl::AsciiStrToLower(name), name);
  };
  require({"q", "k", "v"});
  if (flavor.is_backward) {
    r.Input("o", flavor.is_mx ? "o_f16" : "o");
    r.Input("do", flavor.is_mx ? "dO_f16" : "dO");
    r.Input("lse", "stats");
  }
  if (flavor.is_fp8 || flavor.is_mx)
    require({"descale_q", "descale_k", "descale_v"});
  if (flavor.is_fp8 && flavor.is_backward) {
    require({"descale_o", "descale_dO", "descale_s", "descale_dP", "scale_s",
             "scale_dQ", "scale_dK", "scale_dV", "scale_dP"});
  } else if (flavor.is_fp8) {
    require({"descale_s", "scale_s", "scale_o"});
  }
  for (const auto& [role, name] : kOptionalInputs) r.OptionalInput(role, name);
}

std::optional<int64_t> OneSpelling(Recording& r,
                                   std::initializer_list<const char*> names) {
  const char* given = nullptr;
  for (const char* name : names) {
    if (!r.Has(name)) continue;
    if (given) r.Fail(Invalid("give %s or %s, not both", given, name));
    given = name;
  }
  return given ? r.Integer(given) : std::nullopt;
}

void RecordBand(Recording& r, Json& options) {
  const auto left = OneSpelling(r, {"sliding_window_length", "sliding_window",
                                    "diagonal_band_left_bound", "left_bound"});
  auto right = OneSpelling(r, {"diagonal_band_right_bound", "right_bound"});
  bool bottom_right = r.Choice<fe::DiagonalAlignment_t>("diagonal_alignment") ==
                      fe::DiagonalAlignment_t::BOTTOM_RIGHT;
  const bool top = r.Flag("use_causal_mask");
  const bool bottom = r.Flag("use_causal_mask_bottom_right");
  if (top + bottom + (right.value_or(0) != 0) > 1) {
    r.Fail(
        Invalid("use_causal_mask%s excludes another causal mask or right bound",
                top ? "" : "_bottom_right"));
  }
  if (top || bottom) {
    right = 0;
    bottom_right = bottom;
  }
  options["window"] = FromInteger(left);
  options["lookahead"] = FromInteger(right);
  options["bottom_right"] = bottom_right && (left || right);
}

void RecordDropout(Recording& r, Json& options) {
  if (const auto probability = r.Real("dropout_probability")) {
    options["dropout"] = FromReal(*probability);
    options["generator"] = "philox16";
    r.Input("seed", "seed");
    r.Input("offset", "offset");
  } else if (r.Has("rng_dump")) {
    r.Fail(Invalid("rng_dump needs dropout with a seed and an offset"));
  }
  if (r.Has("dropout_mask")) {
    r.Input("keep", "dropout_mask");
    r.Input("boost", "dropout_scale");
  }
}

bool WantsStats(Recording& r) {
  if (r.Has("generate_stats") == r.Has("is_inference"))
    r.Fail(Invalid("give one of generate_stats and is_inference"));
  return r.Has("generate_stats") ? r.Flag("generate_stats")
                                 : !r.Flag("is_inference");
}

void RecordAttentionResults(Recording& r, Flavor flavor) {
  const auto add = [&](const std::string& name, bool is_given = true) {
    const bool is_stats = name == "Stats";
    const TensorPtr result =
        r.Result(is_stats ? "lse" : absl::AsciiStrToLower(name), is_given);
    if (result == nullptr) return;
    result->set_name(r.node.name + "::" + name);
    if (is_stats || name.starts_with("Amax"))
      result->set_data_type(DataType::FLOAT);
  };
  const bool has_amaxes = flavor.is_fp8 || flavor.is_mx;
  if (flavor.is_backward) {
    for (const char* name : {"dQ", "dK", "dV"}) add(name);
    for (const char* name : {"Amax_dQ", "Amax_dK", "Amax_dV"}) {
      if (has_amaxes) add(name);
    }
    if (flavor.is_fp8) add("Amax_dP");
  } else {
    add("O");
    add("Stats", WantsStats(r));
    if (flavor.is_fp8) add("Amax_S");
    if (has_amaxes) add("Amax_O");
  }
  for (const auto& [role, name] : kWrittenArguments) {
    if (TensorPtr tensor = r.Tensor(name))
      r.node.outputs.emplace_back(role, std::move(tensor));
  }
}

}  // namespace

void RecordAttention(Recording& r) {
  const Flavor flavor(r.node.kind);
  CheckArgumentPairs(r);
  RecordAttentionInputs(r, flavor);
  Json options;
  RecordBand(r, options);
  options["alibi"] = r.Flag("use_alibi_mask");
  if (r.IsTensor("attn_scale")) {
    r.Input("scale", "attn_scale");
  } else {
    options["scale"] = FromReal(r.Real("attn_scale").value_or(1));
  }
  RecordDropout(r, options);
  Json& attributes = r.node.attributes;
  attributes["options"] = std::move(options);
  attributes["deterministic"] = r.Flag("use_deterministic_algorithm");
  attributes["q_tokens"] = FromInteger(r.Integer("max_total_seq_len_q"));
  attributes["kv_tokens"] = FromInteger(r.Integer("max_total_seq_len_kv"));
  attributes["paged_keys"] =
      FromInteger(r.Integer("paged_attention_max_seq_len_kv"));
  RecordAttentionResults(r, flavor);
  for (const char* name : {"score_mod", "fn", "score_mod_bprop"}) {
    if (ScoreMod function = r.Function(name))
      r.score_mods.push_back(std::move(function));
  }
}

Shape ShapeOfScores(const NodeSpec& node) {
  const auto dims_of = [&](std::string_view role) {
    const Spec* spec = FindRole(node.inputs, role);
    const bool is_known = spec != nullptr && spec->dim.size() == 4 &&
                          TensorType{kF32, spec->dim}.Validate().ok();
    return is_known ? spec->dim : Dims();
  };
  Dims dims = dims_of("q");
  const Dims k = dims_of("k");
  if (dims.empty() || k.empty()) return {DataType::FLOAT};
  dims[3] = k[2];
  if (const Dims table = dims_of("k_pages"); !table.empty()) {
    const int64_t keys = IntegerOf(node.attribute("paged_keys")).value_or(0);
    if (keys != 0) {
      dims[3] = keys;
    } else if (__builtin_mul_overflow(table[2], k[2], &dims[3])) {
      return {DataType::FLOAT};
    }
  }
  if (!TensorType{kF32, dims}.Validate().ok()) return {DataType::FLOAT};
  return {DataType::FLOAT, dims, RowMajor(dims)};
}

}  // namespace sednn::frontend
