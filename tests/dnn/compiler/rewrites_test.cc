#include "dnn/compiler/rewrites.h"

#include "dnn/io/text.h"
#include "tests/dnn/compiler/pass_checks.h"

namespace sednn {
namespace {

TEST(WidenChannelsTest, KeepsTheResultAndFillsAWord) {
  for (const std::string_view options :
       {"stride=2, padding=3",
        "stride=[3,1], padding=[0,2], padding_after=[4,0]", "stride=4",
        "stride=[1,2]", "padding=1"}) {
    const Graph graph =
        Parse(absl::StrCat("input x: f16[2,3,15,14]\ninput w: "
                           "f16[4,3,7,4]\noutput y = conv(x, w, ",
                           options, ")"));
    ASSERT_OK_AND_ASSIGN(const Graph wide, WidenChannels(graph, {}));
    EXPECT_EQ(wide.type(wide.nodes().back().operands[0]).dims[1] % 8, 0);
    const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
    EXPECT_OK(Difference(EvaluateInF64(wide, inputs)->at(0),
                         EvaluateInF64(graph, inputs)->at(0))
                  .Check({1e-13}))
        << options;
  }
}

TEST(WidenChannelsTest, KeepsTheFiltersGradient) {
  for (const ConvOptions& options :
       {ConvOptions{.stride = {2}, .padding = {3}},
        {.stride = {3, 1}, .padding = {0, 2}, .padding_after = {4, 0}},
        {.stride = {4}},
        {.padding = {1}}}) {
    GraphBuilder b;
    const Value x = b.Input("x", kF16, {2, 3, 15, 14});
    const Value w = b.Input("w", kF16, {4, 3, 7, 4});
    const Value dy = b.Input("dy", kF16, Conv(x, w, options).dims());
    b.Output("dw", ConvWgrad(x, dy, w.dims(), options));
    ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
    ASSERT_OK_AND_ASSIGN(const Graph wide, WidenChannels(graph, {}));
    for (const Node& node : wide.nodes()) {
      if (node.op.As<ConvOp>()) {
        EXPECT_EQ(wide.type(node.operands[0]).dims[1] % 8, 0);
      }
    }
    EXPECT_OK(KeepsResults(graph, wide)) << ToText(graph);
  }
}

TEST(SinkBroadcastsTest, WorksOnTheSmallTensor) {
  const Graph graph = Parse(R"(
    input x: f64[2,3,4]
    input mean: f64[3,1]
    share = div(broadcast(mean, dims=[2,3,4]), 8)
    output y = add(share, x)
    output z = exp(share))");
  ASSERT_OK_AND_ASSIGN(const Graph sunk, SinkBroadcasts(graph, {}));
  EXPECT_OK(KeepsResults(graph, sunk));
  EXPECT_THAT(Ops(sunk), testing::HasSubstr("div add exp broadcast"));
}

TEST(HoistReductionsTest, KeepsTheResultThroughAnyViews) {
  int hoisted = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    GraphBuilder b;
    const Value x = b.Input("x", kF64, {6, 1, 12, 5});
    const Value squares = x * x;
    const Value product = Matmul(squares, b.Input("w", kF64, {5, 2}));
    const Value view = RandomViews(squares, random);
    Dims axes = RowMajorOrder(view.type().rank());
    std::ranges::shuffle(axes, random);
    axes.resize(1 + random() % axes.size());
    b.Output("mean", ReduceMean(view, {axes, random() % 2 == 0}));
    b.Output("product", product);
    ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
    ASSERT_OK_AND_ASSIGN(const Graph moved, HoistReductions(graph, {}));
    ASSERT_OK(KeepsResults(graph, moved)) << ToText(graph);
    hoisted += Ops(moved).starts_with("mul reduce_mean");
  }
  EXPECT_GT(hoisted, 100);
}

TEST(HoistEpiloguesTest, MovesOnlyWhatNeedsNoLaterAnchor) {
  const auto with = [](std::string_view factor) {
    return Parse(absl::StrCat(R"(
      input x: f64[4,4]
      input w: f64[4,4]
      p = matmul(x, w)
      first = matmul(add(p, x), w)
      output y = matmul(mul(p, tanh()",
                              factor, ")), first)"));
  };
  ASSERT_OK_AND_ASSIGN(const Graph moved, HoistEpilogues(with("x"), {}));
  EXPECT_EQ(Ops(moved), "matmul add tanh mul matmul matmul");
  EXPECT_OK(KeepsResults(with("x"), moved));
  EXPECT_EQ(Ops(HoistEpilogues(with("first"), {}).value()), Ops(with("first")));
}

TEST(SumOneHotsTest, LeavesNoReductionAndKeepsPlacesOutOfRange) {
  const Graph graph = Parse(R"(
    input g: f64[12,1]
    places = sub(iota(dims=[12,1], type=i64), 3)
    is_hot = cmp_eq(iota(dims=[5], type=i64), places)
    hot = select(logical_and(cmp_neq(places, 2), is_hot), g, 0)
    output y = reduce_sum(hot, axes=[1])
    output z = reduce_sum(convert(convert(hot, to=bf16), to=f64), axes=[1]))");
  ASSERT_OK_AND_ASSIGN(const Graph summed, SumOneHots(graph, {}));
  EXPECT_THAT(Ops(summed), testing::Not(testing::HasSubstr("reduce_sum")));
  EXPECT_OK(KeepsResults(graph, summed));
}

TEST(AccumulateScattersTest, AddsToTheOtherTermUnlessTheScatterIsNeeded) {
  const auto with = [](std::string_view term, std::string_view more) {
    return Parse(absl::StrCat(R"(
      input x: f64[6,4]
      input row: f64[4]
      input i: i32[9]
      input u: f64[9,4]
      s = scatter_add(constant(value=0, type=f64, dims=[6,4]), i, u)
      output y = add(s, )",
                              term, ")\n", more));
  };
  ASSERT_OK_AND_ASSIGN(const Graph added,
                       AccumulateScatters(with("x", ""), {}));
  EXPECT_EQ(Ops(added), "scatter_add");
  EXPECT_OK(KeepsResults(with("x", ""), added));
  for (const Graph& same :
       {with("x", "output s"), with("x", "output z = neg(s)"), with("s", ""),
        with("row", "")})
    EXPECT_EQ(Ops(AccumulateScatters(same, {}).value()), Ops(same));
}

TEST(RepeatWideValuesTest, GivesEachLoopItsOwnUnlessTheWideTensorIsNeeded) {
  const auto with = [](std::string_view more) {
    return Parse(absl::StrCat(R"(
      input x: f16[256,256]
      wide = convert(x, to=f32)
      output a = reduce_sum(transpose(wide, order=[1,0]), axes=[0])
      output b = mul(wide, wide)
      )",
                              more));
  };
  ASSERT_OK_AND_ASSIGN(const Graph repeated, RepeatWideValues(with("")));
  EXPECT_EQ(Ops(repeated), "convert transpose reduce_sum convert mul");
  EXPECT_OK(KeepsResults(with(""), repeated));
  for (const Graph& same :
       {with("output wide"), with("output c = matmul(wide, wide)")})
    EXPECT_EQ(Ops(RepeatWideValues(same).value()), Ops(same));
}

TEST(RepeatWideValuesTest, GivesEachLoopItsOwnIota) {
  const Graph graph = Parse(R"(
      input x: i64[4,4]
      at = reshape(iota(dims=[16], type=i64), dims=[4,4])
      output a = add(x, at)
      output b = mul(x, at))");
  ASSERT_OK_AND_ASSIGN(const Graph repeated, RepeatWideValues(graph));
  EXPECT_EQ(Ops(repeated), "iota reshape add iota reshape mul");
  EXPECT_OK(KeepsResults(graph, repeated));
}

TEST(RecomputeTest, RepeatsAFunctionOnlyInALoopThatReadsItsOperand) {
  const auto with = [](std::string_view result) {
    return Parse(absl::StrCat(R"(
      input x: f64[4,4]
      input w: f64[4,4]
      s = swish(x)
      p = matmul(mul(s, w), w)
      output y = )",
                              result));
  };
  const Graph graph = with("add(mul(p, s), mul(s, x))");
  ASSERT_OK_AND_ASSIGN(const Graph again, Recompute(graph));
  EXPECT_EQ(Ops(again), "swish mul matmul swish mul mul add");
  EXPECT_OK(KeepsResults(graph, again));
  for (const std::string_view result : {"mul(p, s)", "mul(matmul(p, s), x)"})
    EXPECT_EQ(Ops(Recompute(with(result)).value()), Ops(with(result)));
}

TEST(RecomputeForGathersTest, CopiesOnlyASharedPathThatNeedNotBeStored) {
  const auto with = [](int count, std::string_view other) {
    return Parse(absl::StrCat("input x: f64[8,8]\ninput i: i32[", count, R"(]
      s = tanh(neg(x))
      t = )",
                              other, R"(
      output y = gather(reshape(sub(s, t), dims=[64]), i))"));
  };
  const Graph graph = with(4, "reduce_max(s, axes=[1], keep_dims=true)");
  ASSERT_OK_AND_ASSIGN(const Graph again, RecomputeForGathers(graph));
  EXPECT_EQ(Ops(again), "neg tanh reduce_max neg tanh sub reshape gather");
  EXPECT_OK(KeepsResults(graph, again));
  for (const Graph& same :
       {with(5, "reduce_max(s, axes=[1])"), with(4, "reduce_max(x, axes=[1])"),
        with(4, "reduce_max(matmul(s, x), axes=[1])")})
    EXPECT_EQ(Ops(RecomputeForGathers(same).value()), Ops(same));
}

TEST(SplitBatchesTest, KeepsEachPassWithinTheLimits) {
  for (const std::string_view call :
       {"conv(x, w)", "conv_dgrad(x, w, input=[65537,2,1])",
        "conv_wgrad(x, x, filter=[2,2,1])"}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f64[65537,2,1]\ninput w: f64[2,2,1]\noutput y = ", call));
    ASSERT_OK_AND_ASSIGN(const Graph split, SplitBatches(graph, {}));
    EXPECT_EQ(std::ranges::count(split.nodes(), OpKind::kAnchor,
                                 [](const Node& n) { return n.op.kind(); }),
              2);
    EXPECT_OK(KeepsResults(graph, split));
  }
  EXPECT_EQ(Ops(SplitBatches(Parse("input x: f16[3,1024,1048576]\ninput w: "
                                   "f16[8,1024,1]\noutput y = conv(x, w)"),
                             {})
                    .value()),
            "slice conv slice conv slice conv concatenate");
}

TEST(TileScalesTest, KeepsTheProduct) {
  const Graph graph = Parse(R"(
    input a: f8e4m3[130,20]
    input sa: f8e8m0[130,5]
    input b: f4e2m1[2,20,33]
    input sb: f8e4m3[2,10,33]
    output y = matmul(block_dequantize(a, sa, block=4), block_dequantize(b, sb, block=[2,1])))");
  ASSERT_OK_AND_ASSIGN(const Graph tiled, TileScales(graph, {}));
  EXPECT_THAT(ToText(tiled), testing::Not(testing::HasSubstr("tiled=false")));
  EXPECT_OK(KeepsResults(graph, tiled));
}

}  // namespace
}  // namespace sednn
