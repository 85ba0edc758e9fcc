// Attention's definition: its rules, its builder functions and its text.
#include "absl/strings/str_cat.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/attention_options.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

constexpr std::string_view kInputs =
    "input q: f32[2,4,5,8]\ninput n: i32[2]\ninput at: i32[3]\ninput state: "
    "i64[2]\ninput b: f32[5,5]\n";

absl::StatusOr<Graph> WithOptions(std::string_view options) {
  return ParseGraph(
      absl::StrCat(kInputs, "output o = attention(q, q, q, ", options, ")"));
}

TEST(AttentionOpTest, ErrorsNameTheRule) {
  const std::pair<std::string_view, std::string_view> calls[] = {
      {"window=0", "counts the diagonal"},
      {"lookahead=-1", "must not be negative"},
      {"causal=true, lookahead=2", "causal means lookahead=0"},
      {"bottom_right=true", "needs causal, window or lookahead"},
      {"bias=reshape(b, dims=[25])",
       "bias must broadcast to [2,4,5,5], got f32[25]"},
      {"mask=b", "mask must be bool or b1"},
      {"block_mask=cmp_gt(b, 0)", "must broadcast to [2,4,1,1]"},
      {"sink=b", "sink must have dims [4]"},
      {"kv_lengths=at", "kv_lengths must broadcast to [2]"},
      {"q_lengths=convert(n, to=f32)", "q_lengths must be integers"},
      {"q_offsets=at", "q must be [1, heads, tokens, head size]"},
      {"k_pages=n", "k_pages must be [batch, pages per sample]"},
      {"k_pages=reshape(at, dims=[3,1])", "one batch size, got 2, 3 and 2"},
      {"max_keys=4", "max_keys is 4, but k has room for 5"},
      {"dropout=1, state=state", "must lie in [0, 1)"},
      {"dropout=0.5", "needs state"},
      {"state=state, keep=b", "not both"},
      {"state=n", "state must be i64[2]"},
      {"state=state, generator=mersenne", "philox16, philox or cudnn"},
      {"generator=cudnn", "generator needs state"},
      {"descale_q=2", "descale_q needs FP8 operands"},
      {"type=f16", "type must be f32"},
      {"aux0=b", "no score_mod or mask_mod reads it"},
      {"score_mod={mul(score, aux1)}", "reads aux1, which is not given"},
      {"score_mod={mul(score, b)}", "\"b\" is not score, batch"},
      {"score_mod={softmax(broadcast(score, dims=[2]))}",
       "only numbers, lookups and pointwise modes"},
      {"score_mod={cmp_gt(score, 0)}", "must give one number"},
      {"score_mod={tanhh(score)}",
       "attention \"o\": attribute score_mod: node: unknown op \"tanhh\""},
      {"score_mod={tanh(score)", "expected \"}\""},
      {"score_mod=tanh", "must be a function in braces"},
      {"mask_mod={sub(query, key)}", "mask_mod: must give one bool"},
      {"mask_mod={cmp_gt(score, 0)}", "cannot read score"},
      {"mask_mod={cmp_gt(aux2, 0)}", "mask_mod reads aux2, which is not given"},
      {"aux0=at, score_mod={add(score, aux0)}", "aux0 must broadcast to"},
      {"aux0=b, score_mod={lookup(aux0, key)}",
       "a lookup in aux0 has 1 indices, but aux0 is f32[5,5]"},
      {"score_mod={lookup(score, key)}", "table must be one of aux0 to aux3"},
      {"aux0=n, score_mod={lookup(neg(aux0), key)}",
       "table must be one of aux0 to aux3"},
      {"window={score}", "must be an integer, got a function"},
  };
  for (const auto& [options, rule] : calls)
    EXPECT_ERROR(WithOptions(options), kInvalidArgument, rule);
}

TEST(AttentionOpTest, OnlyGivenFloatsHaveAuxGradients) {
  const std::pair<std::string_view, std::string_view> calls[] = {
      {"aux0=b, aux_gradients=5", "must lie in [0, 4], got 5"},
      {"aux0=b, aux_gradients=-1", "must lie in [0, 4], got -1"},
      {"aux0=b, aux_gradients=2", "aux1 is not given"},
      {"aux0=iota(dims=[5]), aux_gradients=1", "aux0 must be a float"},
      {"aux0=b, aux_gradients=1, score_slope={aux0}", "not both"},
  };
  for (const auto& [options, rule] : calls) {
    EXPECT_ERROR(
        ParseGraph(absl::StrCat(
            kInputs, "input lse: f32[2,4,5]\noutput dq = attention_backward(",
            "q, q, q, q, q, lse, score_mod={mul(score, aux0)}, ", options,
            ")")),
        kInvalidArgument, rule);
  }
}

TEST(AttentionOpTest, EqualOptionsGiveOneFingerprint) {
  const auto fingerprint = [](std::string_view options) {
    return WithOptions(options).value().Fingerprint();
  };
  EXPECT_EQ(fingerprint("lookahead=0"), fingerprint("causal=true"));
  EXPECT_EQ(
      fingerprint("score_mod={unused = exp(key), t = tanh(score), add(t, 1)}"),
      fingerprint("score_mod={add(tanh(score), 1)}"));
  EXPECT_NE(fingerprint("score_mod={add(score, key)}"),
            fingerprint("score_mod={add(score, query)}"));
}

TEST(AttentionOpTest, EveryOptionSurvivesEveryForm) {
  std::string deep = "score";
  for (int i = 0; i < 40; ++i)
    deep = absl::StrCat("relu(", deep, ", slope=0.5)");
  std::vector<Graph> graphs = {
      WithOptions("score_mod={" + deep + "}").value(),
      WithOptions("score_mod={-inf}").value(),
      WithOptions("state=state, dropout=0.1, generator=CuDNN").value()};
  for (const Case& c : AttentionPairs()) graphs.push_back(Parse(c.text));
  for (const Graph& graph : graphs) {
    for (const std::string& form :
         {ToText(graph), ToJson(graph), ToBinary(graph)}) {
      ASSERT_OK_AND_ASSIGN(const Graph read, ReadGraph(form));
      EXPECT_EQ(read.Fingerprint(), graph.Fingerprint()) << ToText(graph);
    }
  }
}

TEST(AttentionOpTest, BuilderFunctionsMakeTheOpsOfTheTextForm) {
  GraphBuilder b;
  const Value q = b.Input("q", kF32, {2, 4, 5, 8});
  const Value n = b.Input("n", kI32, {2});
  b.Input("at", kI32, {3});
  const Value state = b.Input("state", kI64, {2});
  const Value bias = b.Input("b", kF32, {5, 5});
  const AttentionOptions options = {
      .window = 3,
      .bias = bias,
      .kv_lengths = n,
      .dropout = 0.1,
      .state = state,
      .score_mod = MakeScoreMod([](const ScoreInputs& in) {
                     return in.score * in.aux[1] - in.key;
                   }).value(),
      .aux = {Value(), bias}};
  const ByName<Value> forward = AttentionForward(q, q, q, options);
  b.Output("dbias", AttentionBackward(q, q, q, q, forward.at("o"),
                                      forward.at("lse"), options)
                        .at("dbias"));
  const std::string_view text =
      ", window=3, bias=b, kv_lengths=n, dropout=0.1, state=state, "
      "score_mod={sub(mul(score, aux1), key)}, aux1=b)\n";
  EXPECT_EQ(
      std::move(b).Build().value().Fingerprint(),
      Parse(absl::StrCat(
                kInputs, "o, lse = attention(q, q, q", text,
                "dq, dk, dv, dbias = attention_backward(q, q, q, q, o, lse",
                text, "output dbias"))
          .Fingerprint());

  GraphBuilder typo;
  const Value x = typo.Input("x", kF8E4M3, {1, 1, 2, 16});
  Attention(x, x, x, {.fp8_scales = {{"scale_dq", 2}}});
  EXPECT_ERROR(typo.status(), kInvalidArgument,
               "attention has no operand \"scale_dq\"");
}

TEST(AttentionOpTest, OnlyCudnnRunsItsGenerator) {
  const Graph graph =
      WithOptions("state=state, dropout=0.1, generator=cudnn").value();
  EXPECT_ERROR(TestExecutor()->AsDnn()->Compile(graph, ByRule()),
               kUnimplemented, "cannot draw the mask of generator=cudnn");
  EXPECT_ERROR(EvaluateInF64(graph, RandomInputs(graph).MakeAll()),
               kInvalidArgument, "generator=cudnn");
}

}  // namespace
}  // namespace sednn
