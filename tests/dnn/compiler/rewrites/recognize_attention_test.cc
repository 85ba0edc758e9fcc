#include "absl/strings/str_replace.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/io/text.h"
#include "tests/dnn/compiler/pass_checks.h"

namespace sednn {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// No other tensor here has as many elements.
constexpr int64_t kScores = 2 * 4 * 7 * 9;

// `visible` hides some rows whole.
constexpr std::string_view kInputs = R"(
  input q: f64[2,4,7,3]
  input k: f64[2,4,9,3]
  input v: f64[2,4,9,5]
  input do: f64[2,4,7,5]
  input k2: f64[2,2,9,3]
  input v2: f64[2,2,9,5]
  input table: f64[4,7,9]
  input padding: f64[2,1,1,9]
  input some: bool[2,1,7,9]
  input rows: bool[2,1,7,1]
  input state: i64[2]
  visible = logical_and(some, rows)
  zero = constant(value=0, type=f64)
  kt = transpose(k, order=[0,1,3,2])
  vt = transpose(v, order=[0,1,3,2])
  qk = matmul(q, kt)
  query = iota(dims=[7,1], axis=0)
  key = iota(dims=[9], axis=0)
)";

// Each gives p from s.
constexpr std::string_view kOneOp = "\np = softmax(s)\n";
constexpr std::string_view kDecomposed = R"(
  e = exp(sub(s, reduce_max(s, axes=[-1], keep_dims=true)))
  z = reduce_sum(e, axes=[-1], keep_dims=true)
  p = div(e, z)
)";

constexpr std::string_view kForward = "\noutput o = matmul(p, v)\n";
// Up to ds, the gradient of s.
constexpr std::string_view kBackward = R"(
  output o = matmul(p, v)
  output dv = matmul(transpose(p, order=[0,1,3,2]), do)
  ds = softmax_backward(matmul(do, vt), p)
)";
// From g, the gradient of qk.
constexpr std::string_view kGradients = R"(
  output dq = matmul(g, k)
  output dk = matmul(transpose(g, order=[0,1,3,2]), q)
)";

template <typename... Parts>
Graph Program(const Parts&... parts) {
  return Parse(absl::StrCat(kInputs, parts...));
}

template <typename... Parts>
Graph ProgramIn(std::string_view dtype, const Parts&... parts) {
  return Parse(
      absl::StrReplaceAll(absl::StrCat(kInputs, parts...), {{"f64", dtype}}));
}

// Checks that the result has the graph's values and no tensor of all scores.
std::string Fused(const Graph& graph, double tolerance = 1e-12,
                  const RecognitionOptions& options = {}) {
  const absl::StatusOr<Graph> fused = RecognizeAttention(graph, options);
  EXPECT_OK(fused);
  if (!fused.ok()) return "";
  const std::string text = ToText(*fused);
  for (const Node& node : fused->nodes()) {
    for (const ValueId id : node.results) {
      EXPECT_FALSE(fused->IsUsed(id) && fused->type(id).elements() == kScores)
          << node.op.name() << " in\n"
          << text;
    }
  }
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  const std::vector<Tensor> want = EvaluateInF64(graph, inputs).value();
  const std::vector<Tensor> got = EvaluateInF64(*fused, inputs).value();
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_OK(Difference(got[i], want[i]).Check({tolerance}))
        << graph.outputs()[i].name << " of\n"
        << text;
  }
  return text;
}

bool IsLeftAlone(const Graph& graph) {
  return ToText(RecognizeAttention(graph, {}).value()) == ToText(graph);
}

TEST(RecognizeAttentionTest, TakesAScaleAnywhere) {
  for (const std::string_view scores :
       {"s = mul(qk, 0.25)", "s = div(qk, 4)", "s = matmul(mul(0.25, q), kt)",
        "s = matmul(div(q, 2), transpose(mul(k, 0.5), order=[0,1,3,2]))",
        "s = div(qk, sqrt(constant(value=16, type=f64)))"}) {
    for (const std::string_view softmax : {kOneOp, kDecomposed}) {
      const std::string text = Fused(Program(scores, softmax, kForward));
      EXPECT_THAT(text, AllOf(HasSubstr("0.25"), Not(HasSubstr("mul("))));
    }
  }
}

TEST(RecognizeAttentionTest, TakesAScaleThatIsKnownAtRunTime) {
  for (const std::string_view op : {"mul", "div"}) {
    Fused(Program("input t: f64[1]\ns = add(", op, "(qk, t), table)", kOneOp,
                  kBackward, "g = ", op, "(ds, t)", kGradients,
                  "output dtable = reduce_sum(ds, axes=[0])"));
  }
}

TEST(RecognizeAttentionTest, SeesThroughMergedAndTransposedAxes) {
  Fused(Program(R"(
    flat = matmul(reshape(q, dims=[8,7,3]), reshape(kt, dims=[8,3,9]))
    s = add(flat, reshape(broadcast(padding, dims=[2,4,7,9]), dims=[8,7,9]))
    output o = matmul(softmax(s), reshape(v, dims=[8,9,5])))"));
  Fused(Program(R"(
    s = matmul(k, transpose(q, order=[0,1,3,2]))
    output o = matmul(vt, softmax(s, axis=2)))"));
  Fused(Program(R"(
    p = softmax(transpose(add(qk, table), order=[0,2,1,3]))
    output o = matmul(transpose(p, order=[0,2,1,3]), v))"));
  Fused(Program(R"(
    p = softmax(reshape(add(qk, table), dims=[56,9]))
    output o = matmul(reshape(p, dims=[2,4,7,9]), v))"));
}

TEST(RecognizeAttentionTest, TakesOneQuery) {
  const Graph graph = Program(R"(
    s = add(matmul(slice(q, end=[2,4,1,3]), kt), padding))",
                              kOneOp, kForward);
  EXPECT_THAT(Fused(graph), HasSubstr("attention("));
}

TEST(RecognizeAttentionTest, GroupsRepeatedHeads) {
  const std::string text = Fused(Program(R"(
    kr = reshape(broadcast(reshape(k2, dims=[2,2,1,9,3]), dims=[2,2,2,9,3]), dims=[2,4,9,3])
    vr = reshape(broadcast(reshape(v2, dims=[2,2,1,9,5]), dims=[2,2,2,9,5]), dims=[2,4,9,5])
    p = softmax(matmul(q, transpose(kr, order=[0,1,3,2])))
    output o = matmul(p, vr)
    dvr = matmul(transpose(p, order=[0,1,3,2]), do)
    ds = softmax_backward(matmul(do, transpose(vr, order=[0,1,3,2])), p)
    dkr = transpose(matmul(transpose(q, order=[0,1,3,2]), ds), order=[0,1,3,2])
    output dq = matmul(ds, kr)
    output dk = reduce_sum(reshape(dkr, dims=[2,2,2,9,3]), axes=[2])
    output dv = reduce_sum(reshape(dvr, dims=[2,2,2,9,5]), axes=[2]))"));
  EXPECT_THAT(text, Not(HasSubstr("broadcast")));
}

TEST(RecognizeAttentionTest, GroupsHeadsThatAreFoldedIntoTheQueries) {
  const std::string text = Fused(Program(R"(
    folded = matmul(reshape(q, dims=[2,2,14,3]), transpose(k2, order=[0,1,3,2]))
    p = softmax(add(reshape(folded, dims=[2,4,7,9]), table))
    output o = matmul(reshape(p, dims=[2,2,14,9]), v2))"));
  EXPECT_THAT(text, Not(HasSubstr("broadcast")));
}

// As XLA leaves JAX's attention: the maximum also comes before the transpose.
TEST(RecognizeAttentionTest, GroupsHeadsThatAreOnTheFirstAxis) {
  const std::string text = Fused(Program(R"(
    folded = matmul(reshape(q, dims=[2,2,14,3]), transpose(k2, order=[0,1,3,2]))
    s = reshape(folded, dims=[2,2,2,7,9])
    top = reduce_max(s, axes=[-1], keep_dims=true)
    e = exp(sub(transpose(s, order=[2,0,1,3,4]), transpose(top, order=[2,0,1,3,4])))
    p = div(e, reduce_sum(e, axes=[-1], keep_dims=true))
    output o = matmul(reshape(transpose(p, order=[1,2,0,3,4]), dims=[2,2,14,9]), v2))"));
  EXPECT_THAT(text, Not(HasSubstr("broadcast")));
}

TEST(RecognizeAttentionTest, LeavesTheMaximumOfOtherRows) {
  EXPECT_TRUE(IsLeftAlone(Program(R"(
    s = matmul(k, kt)
    top = reduce_max(transpose(s, order=[1,0,2,3]), axes=[-1], keep_dims=true)
    e = exp(sub(s, reshape(top, dims=[2,4,9,1])))
    output o = matmul(div(e, reduce_sum(e, axes=[-1], keep_dims=true)), v))")));
}

TEST(RecognizeAttentionTest, RepeatsHeadsWhoseGradientsAreWantedApart) {
  Fused(Program(R"(
    shared = slice(v, end=[2,1,9,5])
    p = softmax(qk)
    output o = matmul(p, shared)
    output dv = matmul(transpose(p, order=[0,1,3,2]), do))"));
}

TEST(RecognizeAttentionTest, GivesTheGradientsOfBiases) {
  const std::string text =
      Fused(Program("s = mul(add(sub(qk, padding), table), 0.5)", kOneOp,
                    kBackward, "g = mul(ds, 0.5)", kGradients, R"(
    output dtable = reduce_sum(g, axes=[0])
    output dpadding = neg(reduce_sum(g, axes=[1,2], keep_dims=true)))"));
  EXPECT_THAT(text, AllOf(HasSubstr("bias="), HasSubstr("aux_gradients=1")));
}

TEST(RecognizeAttentionTest, GivesTheGradientOfABiasForEachScore) {
  const Graph graph = Program("input whole: f64[2,4,7,9]\ns = add(qk, whole)",
                              kOneOp, kBackward, "g = identity(ds)", kGradients,
                              "output total = add(ds, whole)");
  const Graph fused = RecognizeAttention(graph, {}).value();
  EXPECT_THAT(Ops(fused), Not(HasSubstr("matmul")));
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  EXPECT_OK(Difference(EvaluateInF64(fused, inputs)->back(),
                       EvaluateInF64(graph, inputs)->back())
                .Check({1e-12}));
}

TEST(RecognizeAttentionTest, KeepsRowsThatAreWhollyHidden) {
  const std::string_view masked = "g = select(visible, ds, 0)";
  const std::string_view unmasked = "g = identity(ds)";
  for (const auto& [scores, gradient] : {
           std::pair{"s = select(visible, qk, -inf)", masked},
           {"s = select(visible, qk, -inf)", unmasked},
           {"s = select(logical_not(visible), -inf, add(qk, table))", masked},
           {"s = add(qk, select(visible, zero, -inf))", unmasked},
           {"s = select(visible, qk, -1e30)", masked},
           {"s = select(visible, qk, -3)", masked},
           {"s = select(visible, add(qk, padding), -1e30)", masked},
           {"s = add(select(visible, qk, -1e30), table)", masked},
           {"s = add(qk, select(visible, zero, -1e30))", unmasked},
           {"s = add(add(qk, table), select(visible, zero, -1e30))", unmasked},
           {"s = add(add(qk, select(cmp_gt(table, 0.8), table, -1e30)), "
            "select(some, zero, -1e30))",
            unmasked},
       }) {
    for (const std::string_view softmax : {kOneOp, kDecomposed}) {
      SCOPED_TRACE(absl::StrCat(scores, softmax, gradient));
      Fused(Program(scores, softmax, kBackward, gradient, kGradients));
    }
  }
}

TEST(RecognizeAttentionTest, MakesNanOnlyUnderStrictNumerics) {
  const Graph graph =
      Program("s = select(visible, qk, -inf)", kDecomposed, kForward);
  EXPECT_THAT(Fused(graph), AllOf(HasSubstr("mask="), HasSubstr("nan")));
  EXPECT_THAT(ToText(*RecognizeAttention(graph, {.strict_numerics = false})),
              Not(HasSubstr("nan")));
  // Here the graph itself hides the NaN again.
  Fused(Program("s = select(visible, qk, -inf)", kDecomposed,
                "output o = matmul(select(visible, p, 0), v)"));
}

TEST(RecognizeAttentionTest, FindsTheBand) {
  for (const auto& [scores, option] : {
           std::pair{"s = select(cmp_le(key, query), qk, -inf)", "causal=true"},
           {"s = select(cmp_gt(key, query), -1e30, qk)", "causal=true"},
           {"s = add(qk, select(cmp_lt(key, add(query, 3)), zero, -1e30))",
            "bottom_right=true"},
           {"s = select(cmp_ge(add(query, 1), key), qk, -inf)", "lookahead=1"},
           {"s = select(cmp_lt(key, query), qk, -inf)", "mask="},
           {"s = select(cmp_le(query, key), qk, -inf)", "mask="},
       }) {
    EXPECT_THAT(Fused(Program(scores, kDecomposed, kForward)),
                HasSubstr(option));
  }
}

TEST(RecognizeAttentionTest, TakesSoftCapping) {
  for (const std::string_view slope :
       {"tanh_backward(dt, x)", "mul(dt, sub(1, mul(t, t)))",
        "add(mul(dt, sub(1, t)), mul(mul(dt, sub(1, t)), t))"}) {
    const Graph graph = Program(R"(
      x = div(mul(qk, 0.5), 2)
      t = tanh(x)
      s = add(mul(t, 2), padding))",
                                kOneOp, kBackward, "dt = mul(ds, 2)\ng = mul(",
                                slope, ", 0.25)", kGradients);
    Fused(graph);
    const Graph fused = RecognizeAttention(graph, {}).value();
    for (const Node& node : fused.nodes()) {
      if (const auto* op = node.op.As<AttentionOp>()) {
        EXPECT_TRUE(op->score_mod && SoftCapOf(*op->score_mod) == 2);
      }
    }
  }
}

constexpr std::string_view kDropout = R"(
  p = softmax(qk)
  dropped = select(keep, div(p, 0.75), 0)
  output o = matmul(dropped, v)
  output dv = matmul(transpose(dropped, order=[0,1,3,2]), do)
  g = softmax_backward(div(mul(matmul(do, vt), convert(keep, to=f64)), 0.75), p)
)";

TEST(RecognizeAttentionTest, DrawsTheSameDropout) {
  for (const std::string_view generator : {"philox", "philox16"}) {
    const Graph graph = Program(
        "drawn, next = random_bernoulli(state, probability=0.75, dims=[8,7,9], "
        "generator=",
        generator, ")\nkeep = reshape(drawn, dims=[2,4,7,9])\noutput next",
        kDropout, kGradients);
    EXPECT_THAT(Fused(graph), HasSubstr("state=state"));
  }
}

TEST(RecognizeAttentionTest, TakesAnyOtherMaskAsKeep) {
  for (const std::string_view keep :
       {"keep = logical_not(some)",
        "keep = random_bernoulli(state, probability=0.75, dims=[7,9])"}) {
    EXPECT_THAT(Fused(Program(keep, kDropout, kGradients)), HasSubstr("keep="));
  }
}

// As `jax.grad` writes it, which leaves out o if the loss is linear in it.
TEST(RecognizeAttentionTest, TakesTheGradientOfADecomposedSoftmax) {
  const std::string_view gradient = R"(
    s = add(qk, table)
    top = max(-inf, reduce_max(s, axes=[3]))
    e = exp(sub(s, broadcast(reshape(top, dims=[2,4,7,1]), dims=[2,4,7,9])))
    z = reshape(reduce_sum(e, axes=[3]), dims=[2,4,7,1])
    dp = matmul(do, vt)
    output dv = transpose(matmul(transpose(do, order=[0,1,3,2]), div(e, z)), order=[0,1,3,2])
    dz = neg(reshape(reduce_sum(mul(mul(dp, pow(z, -2)), e), axes=[3]), dims=[2,4,7,1]))
    g = mul(add(div(dp, z), broadcast(dz, dims=[2,4,7,9])), e)
    output dtable = reduce_sum(g, axes=[0])
  )";
  EXPECT_THAT(Fused(Program(gradient, kGradients)),
              HasSubstr("attention_backward"));
}

TEST(RecognizeAttentionTest, TakesOneAttentionAfterAnother) {
  Fused(Program(R"(
    first = matmul(softmax(qk), k)
    output o = matmul(softmax(matmul(first, kt)), v))"));
}

TEST(RecognizeAttentionTest, RunsIn16BitsAroundASoftmaxInF32) {
  for (const std::string_view product :
       {"convert(qk, to=f32)", "matmul(q, kt, type=f32)",
        "matmul(convert(q, to=f32), convert(kt, to=f32))"}) {
    const Graph graph =
        ProgramIn("bf16", "s = select(visible, mul(", product, ", 0.5), -3e38)",
                  kDecomposed, "output o = matmul(convert(p, to=bf16), v)");
    EXPECT_THAT(Fused(graph, 2e-2), HasSubstr("attention("));
  }
}

TEST(RecognizeAttentionTest, KeepsHugeBiasesInRangeOnAGpu) {
  const Graph graph =
      ProgramIn("f32", "s = add(qk, select(visible, zero, -3.4e38))",
                kDecomposed, kBackward, "g = identity(ds)", kGradients);
  EXPECT_THAT(Fused(graph, 1e-6, {.on_gpu = true}), HasSubstr("pow("));
}

TEST(RecognizeAttentionTest, LeavesNearMissesAlone) {
  const std::string_view plain = "s = mul(qk, 0.5)";
  const std::string_view gradient = "g = mul(ds, 0.5)";
  for (const Graph& graph : {
           // Something else needs the scores.
           Program(plain, kOneOp, kForward, "output p"),
           Program(plain, kOneOp, kForward,
                   "output y = reduce_max(qk, axes=[3])"),
           Program(plain, kDecomposed, kForward, "output y = log(z)"),
           Program(plain, kOneOp, kForward, "output y = matmul(p, k)"),
           Program(plain, kOneOp, kBackward, gradient, kGradients, "output ds"),
           // It is not attention.
           Program("p = softmax(qk, axis=2)", kForward),
           Program("p = softmax(qk, axis=1)", kForward),
           Program("p = softmax(relu(qk))", kForward),
           Program("p = softmax(mul(qk, table))", kForward),
           Program("p = softmax(tanh(add(qk, table)))", kForward),
           Program("p = softmax(reshape(qk, dims=[2,4,9,7]))\noutput o = "
                   "matmul(p, do)"),
           Program("p = add(softmax(qk), 1)", kForward),
           Program(
               "e = exp(sub(qk, reduce_max(qk, axes=[3], keep_dims=true)))\n"
               "p = div(e, reduce_sum(e, axes=[2], keep_dims=true))",
               kForward),
           // It is not its gradient.
           Program(plain, kOneOp, kBackward, "g = mul(ds, p)", kGradients),
           Program(plain, kOneOp, kBackward, "output y = matmul(ds, v)"),
           Program("s = select(visible, qk, -1e30)", kOneOp, kBackward,
                   gradient, kGradients),
           Program("s = tanh(qk)", kOneOp, kBackward, gradient, kGradients),
           // The op would round q and k, or not round the probabilities.
           ProgramIn("f32",
                     "output o = matmul(convert(softmax(qk), to=f16), "
                     "convert(v, to=f16))"),
           ProgramIn("f32",
                     "p = convert(convert(softmax(qk), to=f8e4m3), to=f32)",
                     kForward),
           // It would not pay.
           Parse(
               "input q: f32[4,512]\ninput kt: f32[512,8]\ninput v: f32[8,4]\n"
               "output o = matmul(softmax(matmul(q, kt)), v)"),
       }) {
    EXPECT_TRUE(IsLeftAlone(graph)) << ToText(graph);
  }
}

TEST(RecognizeAttentionTest, TakesRandomViewsOfTheScoresOrLeavesThem) {
  int fused_graphs = 0;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    GraphBuilder b;
    const Value product = Matmul(b.Input("q", kF64, {2, 6, 6, 2}),
                                 b.Input("kt", kF64, {2, 1, 2, 5}));
    Value s = seed % 2 == 0 ? RandomViews(product, random) : product;
    Dims bias = s.dims();
    for (int64_t& size : bias) size = random() % 2 == 0 ? size : 1;
    s = s + b.Input("bias", kF64, bias);
    if (seed % 2 == 1) {
      Dims order = {0, 1, 2};
      std::ranges::shuffle(order, random);
      order.push_back(3);
      s = Transpose(s, order);
    }
    const int64_t rows = int64_t{2} << random() % 2;
    const Value p = Reshape(Softmax(s), {72 / rows, rows, 5});
    b.Output("o", Matmul(p, b.Input("v", kF64, {72 / rows, 5, 3})));
    ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
    ASSERT_OK_AND_ASSIGN(const Graph fused, RecognizeAttention(graph, {}));
    ASSERT_OK(KeepsResults(graph, fused)) << ToText(graph);
    fused_graphs += !IsLeftAlone(graph);
  }
  EXPECT_GT(fused_graphs, 50);
}

TEST(MasksFromBiasesTest, TakesOnlyABiasThatHidesAndHasNoGradient) {
  const auto with = [](std::string_view fill, std::string_view more) {
    return Program("bias = select(visible, ", fill, R"(, zero)
      o, lse = attention(q, k, v, bias=bias)
      dq, dk, dv, dbias = attention_backward(do, q, k, v, o, lse, bias=bias)
      output dq
    )",
                   more);
  };
  const Graph graph = with("-inf", "");
  ASSERT_OK_AND_ASSIGN(const Graph masked, MasksFromBiases(graph));
  EXPECT_THAT(ToText(masked), Not(HasSubstr("bias=")));
  EXPECT_OK(KeepsResults(graph, masked));
  EXPECT_THAT(ToText(*MasksFromBiases(with("-inf", "output dbias"))),
              HasSubstr("bias="));
  EXPECT_THAT(ToText(*MasksFromBiases(with("-1e30", ""))),
              Not(HasSubstr("mask=")));
}

using RecognizedAttentionTest = DeviceTest;

TEST_F(RecognizedAttentionTest, CompilesToTheOpsWithTheGraphsValues) {
  const Graph graph =
      ProgramIn("f32", "s = add(add(qk, table), select(visible, zero, -3e38))",
                kDecomposed, kBackward, "g = identity(ds)", kGradients,
                "output dtable = reduce_sum(ds, axes=[0])");
  std::vector<std::string> ops;
  ASSERT_OK(ListPlans(dnn_->target(), graph, ByRule(), &ops));
  EXPECT_THAT(ops, testing::Contains("attention_backward"));
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       Compile(dnn_->target(), graph, ByRule()));
  EXPECT_OK(CheckAgainstReference(executable, *stream_));
}

}  // namespace
}  // namespace sednn
