#include "dnn/compiler/cover.h"

#include "dnn/compiler/rewrites.h"
#include "dnn/io/text.h"
#include "tests/conformance/random_graph.h"
#include "tests/dnn/compiler/pass_checks.h"

namespace sednn {
namespace {

using testing::ElementsAre;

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
