// Simplification, layouts, regions and the cover.
#include <random>

#include "absl/strings/str_join.h"
#include "dnn/compiler/cover.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/strides.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;

std::string Ops(const Graph& graph) {
  return absl::StrJoin(graph.nodes(), " ",
                       [](std::string* text, const Node& node) {
                         absl::StrAppend(text, node.op.name());
                       });
}

std::string Simplified(std::string_view text) {
  return Ops(Simplify(Parse(text)).value());
}

Layout LaidOut(const Graph& graph, const LayoutWishes& wishes = nullptr) {
  return AssignLayouts(Simplify(graph).value(), 16, wishes).value();
}

TEST(SimplifyTest, DropsDeadRepeatedAndIdleNodes) {
  EXPECT_EQ(Simplified(R"(
    input x: f32[2,3]
    dead = exp(x)
    same = identity(convert(transpose(reshape(x, dims=[2,3]), order=[0,1]), to=f32))
    output y = add(neg(x), neg(same)))"),
            "neg add");
}

TEST(SimplifyTest, KeepsNodesThatDifferInAnAttribute) {
  EXPECT_EQ(Simplified(R"(
    input x: f32[3,3]
    output y = add(mul(softmax(x, axis=0), 0.0), mul(softmax(x, axis=1), -0.0)))"),
            "softmax constant mul softmax constant mul add");
}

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

absl::Status KeepsResults(const Graph& before, const Graph& after) {
  const std::vector<Tensor> inputs = RandomInputs(before).MakeAll();
  return Difference(EvaluateInF64(after, inputs)->at(0),
                    EvaluateInF64(before, inputs)->at(0))
      .Check({1e-13});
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

// Some transposes and reshapes of x, which has 360 elements.
Value RandomViews(Value x, std::mt19937& random) {
  for (int i = 1 + static_cast<int>(random() % 5); i > 0; --i) {
    Dims list = RowMajorOrder(x.type().rank());
    if (random() % 2 == 0) {
      std::ranges::shuffle(list, random);
      x = Transpose(x, list);
      continue;
    }
    list.assign(1 + random() % 5, 1);
    for (const int factor : {2, 2, 2, 3, 3, 5})
      list[random() % list.size()] *= factor;
    x = Reshape(x, list);
  }
  return x;
}

TEST(SimplifyTest, JoinsViewsAndKeepsEachElementsPlace) {
  int joined = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    GraphBuilder b;
    b.Output("y", RandomViews(b.Input("x", kF64, {6, 1, 12, 5}), random));
    ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
    ASSERT_OK_AND_ASSIGN(const Graph simple, Simplify(graph));
    ASSERT_OK(KeepsResults(graph, simple)) << ToText(graph);
    joined += simple.nodes().size() < graph.nodes().size();
  }
  EXPECT_GT(joined, 1000);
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

TEST(PatternTest, MatchesSharedValuesCommutedOperandsAndConversions) {
  const Pattern pattern("v = mul(matmul(_1, _1), s); reduce_amax(v)");
  const auto sizes = [&](std::string_view product, std::string_view factor) {
    const Graph graph = Parse(absl::StrCat(
        "input a: f16[2,2]\ninput b: f16[2,2]\ninput s: f32[]\nv = mul(",
        factor, ", convert(", product,
        ", to=f32))\noutput v\noutput m = convert(reduce_amax(v, axes=[0,1]), "
        "to=f16)"));
    std::vector<size_t> found;
    for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
      for (const Region& region : pattern.MatchAt(graph, id))
        found.push_back(region.size());
    }
    return found;
  };
  EXPECT_THAT(sizes("matmul(a, a)", "s"), ElementsAre(4, 5));
  EXPECT_THAT(sizes("matmul(a, b)", "s"), ElementsAre());
  EXPECT_THAT(sizes("matmul(a, a)", "convert(b, to=f32)"), ElementsAre());
}

TEST(LayoutTest, AResnetRunsNoNormAndNoCopyButThatOfItsImage) {
  const Layout layout = LaidOut(Example("resnet18"));
  std::map<std::string_view, int> counts;
  for (NodeId id = 0; id < std::ssize(layout.at_bind); ++id) {
    const Op& op = layout.graph.nodes()[id].op;
    if (!layout.at_bind[id]) ++counts[op.name()];
  }
  EXPECT_EQ(counts, (std::map<std::string_view, int>{{"add", 29},
                                                     {"conv", 20},
                                                     {"identity", 1},
                                                     {"matmul", 1},
                                                     {"max_pool", 1},
                                                     {"reduce_mean", 1},
                                                     {"relu", 17}}));
}

TEST(LayoutTest, TransformersNeedNoCopies) {
  for (const std::string_view name : {"llama_block", "gpt2", "attention"}) {
    EXPECT_THAT(Ops(LaidOut(Example(name)).graph),
                testing::Not(testing::HasSubstr("identity")));
  }
}

TEST(LayoutTest, HeadsOfAPackedProjectionNeedNoCopy) {
  EXPECT_EQ(Ops(LaidOut(Parse(R"(
    input qkv: f16[10,4,192]
    by_sample = reshape(slice(qkv, end=[10,4,64]), dims=[10,16,16])
    q = reshape(transpose(by_sample, order=[1,0,2]), dims=[4,4,10,16])
    output o = attention(q, q, q))"))
                    .graph),
            "slice reshape transpose constant attention");
}

TEST(LayoutTest, CopiesShortSamplesIntoOneTallProduct) {
  const auto ops = [](int rows, int columns) {
    return Ops(LaidOut(Parse(absl::StrFormat(
                           "input x: f16[%d,8,64]\ninput w: f16[64,%d]\n"
                           "output y = matmul(transpose(x, order=[1,0,2]), w)",
                           rows, columns)),
                       StridesForOneTallProduct)
                   .graph);
  };
  EXPECT_EQ(ops(64, 256), "transpose identity matmul");
  EXPECT_EQ(ops(4096, 256), "transpose matmul");
  EXPECT_EQ(ops(64, 16), "transpose matmul");
}

TEST(LayoutTest, AnEnginesWishComesBeforeTheRules) {
  const Graph graph = Parse(
      "input x: f16[2,8,5,5]\ninput w: f16[8,1,3,3]\noutput y = conv(x, w, "
      "groups=8)");
  EXPECT_EQ(Ops(LaidOut(graph).graph), "identity conv identity");
  const auto as_it_lies = [](const LayoutQuery& query) {
    return query.strides;
  };
  EXPECT_EQ(Ops(LaidOut(graph, as_it_lies).graph), "conv");

  const Dims padded = {512, 64, 8, 1};
  const Layout layout = LaidOut(graph, [&](const LayoutQuery& query) {
    return query.node.op.As<ConvOp>() && query.operand != 1 ? padded
                                                            : query.strides;
  });
  ASSERT_EQ(Ops(layout.graph), "identity conv identity");
  const Node& conv = layout.graph.nodes()[1];
  EXPECT_EQ(layout.placements[conv.operands[0]].strides, padded);
  EXPECT_EQ(layout.placements[conv.results[0]].strides, padded);
}

TEST(LayoutTest, AResidualStaysRowMajorBesideATransposedTerm) {
  const Layout layout = LaidOut(Parse(R"(
    input a: f16[3,5,8]
    input x: f16[5,3,8]
    output y = neg(add(transpose(a, order=[1,0,2]), x)))"));
  EXPECT_THAT(layout.placements[layout.graph.nodes()[1].results[0]].strides,
              ElementsAre(24, 8, 1));
}

// Takes every piece, or only those that have a price.
class PricedEngine final : public Engine {
 public:
  explicit PricedEngine(std::map<std::string, double> prices)
      : prices_(std::move(prices)) {}

  std::string_view name() const override { return "priced"; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    const std::string ops = absl::StrJoin(piece.OpNames(), "+");
    if (prices_.empty()) return std::vector<Plan>(1);
    if (!prices_.contains(ops)) return Decline("has no price");
    return std::vector{Plan{.slowdown = prices_.at(ops)}};
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece&, const Plan&,
                                              std::string_view) const override {
    return Decline("only plans");
  }

 private:
  std::map<std::string, double> prices_;
};

// The ops of each chosen piece. Checks that they can run in that order.
std::vector<std::string> Covered(const Graph& graph,
                                 std::map<std::string, double> prices = {}) {
  Target target = {TestExecutor()->GetDeviceDescription()};
  target.engines.push_back(std::make_unique<PricedEngine>(std::move(prices)));
  const Layout layout = LaidOut(graph);
  const Matches matches = MatchEngines(target, layout, {}).value();
  std::set<ValueId> ready;
  for (const Port& input : layout.graph.inputs()) ready.insert(input.value);
  std::set<NodeId> done;
  std::vector<std::string> pieces;
  const std::vector<const Match*> cover = Cover(layout, matches).value();
  for (const Match* match : cover) {
    for (const ValueId id : match->inputs)
      EXPECT_TRUE(ready.contains(layout.placements[id].base));
    for (const NodeId id : match->region) EXPECT_TRUE(done.insert(id).second);
    ready.insert(match->outputs.begin(), match->outputs.end());
    for (const auto& [input, writer] : layout.overwriters) {
      if (done.contains(layout.graph.value(writer).producer))
        ready.erase(input);
    }
    pieces.push_back(absl::StrJoin(match->offer->piece.OpNames(), "+"));
  }
  return pieces;
}

TEST(CoverTest, FusesOnlyWhereThatIsCheaper) {
  const Graph graph =
      Parse("input x: f32[4,4]\noutput y = relu(add(matmul(x, x), x))");
  EXPECT_THAT(
      Covered(graph, {{"matmul", 5}, {"add+relu", 2}, {"matmul+add+relu", 6}}),
      ElementsAre("matmul+add+relu"));
  EXPECT_THAT(
      Covered(graph, {{"matmul", 5}, {"add+relu", 2}, {"matmul+add+relu", 8}}),
      ElementsAre("matmul", "add+relu"));
}

TEST(CoverTest, AnEstimateNeverOutbidsAMeasurement) {
  Target target = {TestExecutor()->GetDeviceDescription()};
  target.engines.push_back(
      std::make_unique<PricedEngine>(std::map<std::string, double>()));
  const Layout layout =
      LaidOut(Parse("input x: f32[4,4]\noutput y = relu(matmul(x, x))"));
  const auto steps = [&](const std::map<std::string, double>& times) {
    const Matches matches = MatchEngines(target, layout, {}).value();
    for (const auto& [key, offer] : matches.offers) {
      const auto time = times.find(absl::StrJoin(offer->piece.OpNames(), "+"));
      if (time != times.end()) offer->candidates[0].measured = time->second;
    }
    return Cover(layout, matches).value().size();
  };
  EXPECT_EQ(steps({}), 1);
  EXPECT_EQ(steps({{"matmul", 900}, {"relu", 900}}), 2);
  EXPECT_EQ(steps({{"matmul", 900}}), 2);
  EXPECT_EQ(steps({{"matmul+relu", 900}}), 1);
  EXPECT_EQ(steps({{"matmul+relu", 900}, {"matmul", 1}}), 1);
  EXPECT_EQ(steps({{"matmul+relu", 900}, {"matmul", 1}, {"relu", 1}}), 2);
}

TEST(CoverTest, GivesAJoinToTheBranchThatGainsMost) {
  const Graph graph = Parse(R"(
    input x: f32[4,4]
    output y = add(relu(matmul(x, x)), matmul(neg(x), x)))");
  EXPECT_THAT(Covered(graph, {{"neg", 1},
                              {"matmul", 5},
                              {"matmul+relu", 5},
                              {"relu+add", 9},
                              {"matmul+add", 6},
                              {"matmul+relu+add", 7}}),
              ElementsAre("matmul+relu", "neg", "matmul+add"));
}

TEST(CoverTest, NeverFusesAroundAPieceInBetween) {
  EXPECT_THAT(
      Covered(Parse("input x: f32[4,4]\nh = exp(x)\n"
                    "output y = softmax(add(h, softmax(matmul(h, h))))"))[0],
      "exp");
}

TEST(CoverTest, ABiasGradientJoinsTheLoopThatGivesItsTerms) {
  const Graph graph = Parse(R"(
    input x: f32[2,3,4]
    input w: f32[4,4]
    g = reshape(gelu_backward(x, x), dims=[6,4])
    output dx = matmul(g, w)
    output dbias = reduce_sum(g, axes=[0]))");
  EXPECT_THAT(Covered(HoistReductions(graph, {}).value()),
              ElementsAre("gelu_backward+reduce_sum", "matmul"));
}

TEST(CoverTest, OrdersRandomGraphsSoundly) {
  for (int seed = 0; seed < 1000; ++seed) {
    const Graph graph = MakeRandomGraph(seed).graph;
    Covered(graph);
    ASSERT_FALSE(HasFailure()) << ToText(graph);
  }
}

}  // namespace
}  // namespace sednn
