// Simplification, layouts, regions and the cover.
#include "absl/strings/str_join.h"
#include "dnn/compiler/cover.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/io/text.h"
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

Layout LaidOut(const Graph& graph) {
  return AssignLayouts(Simplify(graph).value(), 16).value();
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
        "padding=1"}) {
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

TEST(CoverTest, OrdersRandomGraphsSoundly) {
  for (int seed = 0; seed < 1000; ++seed) {
    const Graph graph = MakeRandomGraph(seed).graph;
    Covered(graph);
    ASSERT_FALSE(HasFailure()) << ToText(graph);
  }
}

}  // namespace
}  // namespace sednn
