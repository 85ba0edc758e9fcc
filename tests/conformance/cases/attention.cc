#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/conformance/attention_options.h"
#include "tests/conformance/cases/cases.h"

namespace sednn {

namespace {

void AddForward(Cases& c) {
  const auto add = [&](std::string_view name,
                       const std::vector<std::string_view>& types,
                       std::string_view required, const Dims& q, const Dims& k,
                       int64_t dv, std::string_view options) {
    c.Add(name, types, required,
          absl::StrCat("input q: $T", ToString(q), "; input k: $T", ToString(k),
                       "; input v: $T", ToString(Dims{k[0], k[1], k[2], dv}),
                       "; scalar s: f32; o, lse = attention(q, k, v", options,
                       "); output o; output lse"));
  };
  add("attention", {"f32", "f16", "bf16"}, "cudnn", {2, 2, 70, 64},
      {2, 2, 133, 64}, 64, "");
  add("attention_causal_grouped", {"f32", "bf16"}, "cudnn", {1, 4, 270, 32},
      {1, 2, 270, 32}, 32, ", causal=true");
  add("attention_causal_more_keys", {"f16"}, "cudnn", {1, 2, 20, 128},
      {1, 1, 50, 128}, 128, ", causal=true");
  add("attention_causal_more_queries", {"f16"}, "cudnn", {1, 2, 50, 16},
      {1, 2, 20, 16}, 16, ", causal=true");
  add("attention_decode", {"bf16"}, "cudnn", {2, 4, 1, 64}, {2, 1, 300, 64}, 64,
      "");
  add("attention_wide_keys", {"bf16"}, "cudnn", {1, 2, 40, 192},
      {1, 2, 40, 192}, 128, "");
  add("attention_wide_values", {"f16"}, "", {1, 1, 33, 32}, {1, 1, 33, 32}, 136,
      "");
  add("attention_scalar_scale", {"f16"}, "cudnn", {1, 2, 16, 64},
      {1, 2, 16, 64}, 64, ", scale=s");
  add("attention_negative_scale", {"f16"}, "", {1, 2, 16, 64}, {1, 2, 16, 64},
      64, ", scale=-0.1, causal=true");
  add("attention_odd_head", {"f64", "f16"}, "", {2, 3, 5, 20}, {2, 3, 7, 20}, 3,
      "");
  c.Add("attention_packed", {"bf16"}, "cudnn",
        "input qkv: $T[2,48,6,64]; h = transpose(qkv, order=[0,2,1,3]); "
        "q = slice(h, end=[2,2,48,64]); k = slice(h, start=[0,2,0,0], "
        "end=[2,4,48,64]); "
        "o = attention(q, k, slice(h, start=[0,4,0,0]), causal=true); "
        "output y = reshape(transpose(o, order=[0,2,1,3]), dims=[2,48,128])");
  c.Add(
      "attention_lse_alone", {"f32"}, "",
      "input q: $T[1,2,9,8]; o, lse = attention(q, q, q); output y = neg(lse)");
}

void AddOptions(Cases& c) {
  for (const std::string_view words :
       {"tiles",
        "f16 d40 causal",
        "d20",
        "d192_128",
        "d256",
        "d512 forward",
        "long grouped causal token_major",
        "mixed_heads",
        "bottom_right",
        "more_queries bottom_right",
        "lookahead window",
        "causal window",
        "window",
        "bottom_right window",
        "q_lengths",
        "kv_lengths",
        "q_lengths kv_lengths bottom_right window",
        "bias",
        "key_bias no_dbias",
        "row_bias no_dbias",
        "f32_bias no_dbias",
        "alibi causal",
        "sink",
        "sink kv_lengths",
        "sink q_lengths",
        "soft_cap causal",
        "deterministic causal",
        "keep forward",
        "statistics forward",
        "packed",

        "decode grouped",
        "decode paged kv_lengths forward",
        "paged packed_q bottom_right forward"}) {
    c.cases.push_back(AttentionCase(words, "cudnn:many"));
  }
  // Strict numerics add steps that look for a NaN.
  for (const std::string_view words :
       {"f8e4m3 d128 tiles", "f8e4m3 d128 tiles grouped causal",
        "f8e4m3 kv_lengths forward", "f8e5m2 forward"}) {
    c.cases.push_back(AttentionCase(words, "cudnn:many"));
    c.cases.back().strict_numerics = false;
  }
  for (const std::string_view words :
       {"packed grouped q_lengths kv_lengths causal",
        "grouped bias no_dbias alibi q_lengths kv_lengths causal window"}) {
    c.cases.push_back(AttentionCase(words, "cudnn:many cudnn:9.19"));
  }
  for (const std::string_view words :
       {"mask", "f32 q_lengths forward", "f32 decode grouped forward",
        "decode q_lengths forward", "bias soft_cap", "sink packed",
        "f32 long causal window key_bias",
        "f64 d20 mixed_heads sink dropout lookahead statistics", "d512",
        "f32 d192_128 row_bias given_lse", "scalar_bias given_lse",
        "f16 long block_mask score_mod keep", "f8e4m3 dropout bias packed",
        "paged_k packed_kv multi_query kv_lengths", "d20 paged decode forward",
        "d64 long mask_mod table dropout", "d96 daux philox causal",
        "f64 d20 long mask_mod daux kv_lengths"}) {
    c.cases.push_back(AttentionCase(words));
  }
}

// Hopper's kernels, at each width and with each of their mechanisms.
void AddHopper(Cases& c) {
  for (const std::string_view words :
       {"long grouped causal d128", "long f16 d64 window token_major",
        "long d96 sink statistics forward", "d96 sink given_lse", "d64 alibi",
        "long d256 causal kv_lengths", "d192_128 q_lengths",
        "long d128 mask_mod dropout", "d64 packed causal dropout",
        "long d128 bias soft_cap", "tiles d64 bias mask",
        "long d40 block_mask table", "long d64 deterministic mask grouped",
        "d128 paged kv_lengths forward statistics"}) {
    c.cases.push_back(AttentionCase(words, "hopper:many"));
    c.cases.back().name.insert(0, "hopper_");
  }
}

// Small, signed values in rows of 64 that start with `first`.
std::vector<double> RowsStartingWith(double first, double spread) {
  std::vector<double> values(size_t{64} * 61);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] =
        i % 64 == 0 ? first : spread * std::sin(static_cast<double>(i * i));
  return values;
}

void AddHazards(Cases& c) {
  const auto both = [](const Dims& q, int64_t keys, std::string_view options,
                       std::string_view results = "dq, dk, dv") {
    return absl::StrCat(
        Inputs("q do", "$T" + ToString(q)),
        Inputs("k v", "$T" + ToString(Dims{q[0], q[1], keys, q[3]})),
        "o, lse = attention(q, k, v", options, "); ", results,
        " = attention_backward(do, q, k, v, o, lse", options, "); ",
        Outputs("o lse dk dv"));
  };
  // The first column of dq cancels, and is noise in any engine.
  for (const int64_t length : {64, 128, 192, 203, 320}) {
    c.Add(absl::StrCat("attention_very_negative_scores_", length), {"bf16"},
          "cudnn:many",
          absl::StrCat("input bias: $T", ToString(Dims{1, 1, length, length}),
                       "; ", both({1, 1, length, 64}, length, ", bias=bias"),
                       "output rest = slice(dq, start=[0,0,0,1])"),
          {{"q", RowsStartingWith(1, 0.14)},
           {"k", RowsStartingWith(-960, 0.14)},
           {"bias", {0}}});
  }
  c.Add("attention_very_negative_scores_of_one_query", {"bf16"}, "cudnn:many",
        both({1, 2, 1, 64}, 128, ""),
        {{"q", RowsStartingWith(1, 0)},
         {"k", RowsStartingWith(-1024, 0)},
         {"do", {1}}});

  std::vector<double> corner(64, -INFINITY);
  for (int i = 0; i < 16; ++i) corner[i / 4 * 8 + i % 4] = 0;
  c.Add("attention_rows_hidden_by_a_bias", {"f16"}, "cudnn:many",
        "input bias: $T[1,1,8,8]; " + both({1, 1, 8, 8}, 8, ", bias=bias") +
            "output dq",
        {{"bias", corner}});
  c.Add("attention_gradient_of_an_f32_bias", {"bf16"}, "",
        "input bias: f32[1,4,128,128]; " +
            both({2, 4, 128, 32}, 128, ", bias=bias", "dq, dk, dv, dbias") +
            Outputs("dq dbias"));
  c.Add("attention_gradient_of_a_bias_per_sample", {"bf16"}, "cudnn:many",
        "input bias: $T[2,2,16,16]; " +
            both({2, 2, 16, 16}, 16, ", bias=bias", "dq, dk, dv, dbias") +
            Outputs("dq dbias"));
  c.Add("attention_lse_by_token", {"bf16"}, "cudnn",
        Inputs("q k v o do", "$T[2,3,64,64]") +
            "input lse: f32[2,3,64] strides[192,1,3]; dq, dk, dv = "
            "attention_backward(do, q, k, v, o, lse); " +
            Outputs("dq dk dv"));
  c.Add("attention_as_products", {"bf16"}, "",
        both({1, 1, 256, 264}, 256, ", causal=true") + "output dq");
  c.Add("attention_no_samples", {"f16"}, "",
        both({0, 2, 16, 64}, 16, "") + "output dq");
  c.Add("attention_no_keys", {"f16"}, "",
        "input sink: f32[2]; " +
            both({2, 2, 3, 8}, 0, ", sink=sink", "dq, dk, dv, dsink") +
            Outputs("dq dsink"));
  c.Add("attention_window_past_1024_keys", {"f16"}, "cudnn:9.19",
        "input q: $T[1,1,70,16]; input k: $T[1,1,1100,16]; output o = "
        "attention(q, k, k, window=40, lookahead=9, bottom_right=true)");
  c.Add("attention_negative_scale_backward", {"f16"}, "",
        both({1, 2, 16, 64}, 16, ", scale=-0.1, causal=true") + "output dq");

  // One key lies on the second page, whose other slots hold NaN.
  std::vector<double> pool = RowsStartingWith(1, 1);
  pool.resize(size_t{2} * 2 * 16 * 64);
  for (size_t i = pool.size() / 2; i < pool.size(); ++i)
    pool[i] = i / 64 % 16 == 0 ? 0.5 : NAN;
  c.Add("attention_nan_in_the_last_page", {"bf16"}, "cudnn",
        "input q: $T[1,2,1,64]; " + Inputs("k v", "$T[2,2,16,64]") +
            "input t: i32[1,2]; output o = attention(q, k, v, k_pages=t, "
            "v_pages=t, kv_lengths=17)",
        {{"k", pool}, {"v", pool}, {"t", {0, 1}}});
  c.Add(
      "attention_score_slope", {"f16"}, "",
      Inputs("q k v do", "$T[1,2,16,64]") +
          "o, lse = attention(q, k, v, score_mod={tanh(score)}); dq, dk, dv = "
          "attention_backward(do, q, k, v, o, lse, score_mod={tanh(score)}, "
          "score_slope={sigmoid_backward(key, score)}); " +
          Outputs("dq dk dv"));
  // The first index leaves the table at both ends, and the second is no
  // integer.
  c.Add(
      "attention_lookups_outside_a_strided_table", {"f32", "bf16"}, "",
      "input t: $T[9,3] strides[1,10]; " + Inputs("q k v do", "$T[1,2,20,16]") +
          absl::StrReplaceAll(
              "o, lse = attention(q, k, v, $F); dq, dk, dv, dt = "
              "attention_backward(do, q, k, v, o, lse, $F, aux_gradients=1); ",
              {{"$F",
                "aux0=t, score_mod={add(score, lookup(aux0, sub(key, query), "
                "sub(mul(key, 0.25), 0.5)))}"}}) +
          Outputs("o dq dt"));
  c.Add("attention_lengths_out_of_range", {"f16"}, "cudnn",
        Inputs("q k v", "$T[3,1,9,8]") +
            "input n: i64[3]; output o = attention(q, k, v, kv_lengths=n, "
            "q_lengths=99)",
        {{"n", {-4, 1e12, 5}}});
}

void AddGradients(Cases& c) {
  const auto add = [&](std::string_view name, std::string_view inputs,
                       std::string_view options, std::string_view gradients,
                       std::string_view backward_options = "") {
    c.AddGradient(
        name,
        absl::StrCat(inputs, "y, lse = attention(q, k, v, ", options, "); ",
                     absl::StrReplaceAll(gradients, {{" ", ", "}}),
                     " = attention_backward(dy, q, k, v, y, lse, ", options,
                     backward_options, "); output y; ", Outputs(gradients)));
  };
  const std::string dense =
      "input q: $T[2,2,3,4]; input k: $T[2,1,5,4]; input v: $T[2,2,5,2]; input "
      "dy: $T[2,2,3,2]; ";
  add("attention",
      dense + "input bias: $T[2,1,5]; input sink: $T[2]; input state: i64[2]; ",
      "bias=bias, sink=sink, state=state, dropout=0.3, alibi=true, window=3, "
      "lookahead=1, bottom_right=true, kv_lengths=4",
      "dq dk dv dbias dsink");
  add("attention_packed_and_paged",
      Inputs("q dy", "$T[1,2,7,2]") + Inputs("k v", "$T[3,1,2,2]") +
          "input t: i32[2,3]; ",
      "q_offsets=mul(iota(dims=[3]), 3), k_pages=t, v_pages=t, max_keys=5",
      "dq dk dv");
  // aux0 is read in place and as a table, and aux2 by the mask alone.
  add("attention_aux",
      dense +
          "input aux0: $T[3,5]; input aux1: $T[2,4]; input aux2: $T[2,1,1,5]; "
          "input state: i64[2]; ",
      "aux0=aux0, aux1=aux1, aux2=aux2, state=state, dropout=0.3, lookahead=2, "
      "score_mod={t = lookup(aux1, head, sub(key, query)), "
      "add(mul(tanh(mul(score, t)), aux0), mul(t, lookup(aux0, batch, "
      "query)))}, "
      "mask_mod={logical_or(cmp_gt(aux2, 0), cmp_neq(key, 1))}",
      "dq dk dv daux0 daux1 daux2", ", aux_gradients=3");
  // Each mode's slope, by every operand.
  for (const PointwiseMode& mode : PointwiseModes()) {
    const std::string_view name = mode.info.name;
    if (!mode.real.defined() || mode.typing == PointwiseMode::kComparison ||
        name.ends_with("_backward"))
      continue;
    const bool positive = mode.info.operands[0].range.has_value();
    const std::string call =
        absl::StrCat(name, "(", name == "select" ? "cmp_gt(key, 1), " : "",
                     positive ? "exp(score)" : "div(score, 2)",
                     mode.info.operands.size() > 1 ? ", sigmoid(score))" : ")");
    add(absl::StrCat("score_mod_", name), Inputs("q k v dy", "$T[1,1,3,2]"),
        absl::StrCat("score_mod={add(score, ", call, ")}"), "dq");
  }
}

}  // namespace

void AddAttention(Cases& c) {
  AddForward(c);
  AddOptions(c);
  AddHopper(c);
  AddHazards(c);
  AddGradients(c);
  c.AddSample("attention", "input k: $T[$N,1,3,$W]; attention(x, k, k)");
  c.AddSample(
      "attention_with_options",
      "input k: $T[$N,1,3,$W]; input sink: f32[$C]; input bias: f32[$H,1]; "
      "attention(x, k, k, sink=sink, bias=bias, alibi=true, lookahead=1, "
      "kv_lengths=2, score_mod={add(score, sin(key))})");
  c.AddSample("attention_backward",
              "input k: $T[$N,1,3,$W]; input q: $T$D; input o: $T$D; input "
              "lse: f32[$N,$C,$H]; attention_backward(x, q, k, k, o, lse)");
}

}  // namespace sednn
