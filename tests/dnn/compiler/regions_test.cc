// Patterns, and the pieces that grow around an anchor for an engine that fuses
// everything.
#include "absl/strings/str_join.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/match.h"
#include "dnn/compiler/program/serialization.h"
#include "dnn/host/host_engine.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/greedy_engine.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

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

// Takes every piece that has no anchor and no update, as a GPU's `fusion` does.
class LoopEngine final : public Engine {
 public:
  std::string_view name() const override { return "loops"; }
  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    if (piece.Head().op.kind() >= OpKind::kUpdate) return NotItsOp();
    return std::vector<Plan>(1);
  }
  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    return GreedyEngine().Build(piece, plan, "");
  }
};

class WidePieceTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    target_ = host::MakeHostTarget(*executor_);
    auto greedy = std::make_unique<GreedyEngine>();
    greedy_ = greedy.get();
    target_.engines.push_back(std::move(greedy));
  }

  // The ops of each step, after a check of the results.
  std::vector<std::string> Steps(std::string_view text) {
    const Graph graph =
        Parse(absl::StrCat("input x: f64[4,6]\ninput w: f64[6,6]\n", text));
    const Executable executable = Compile(target_, graph, ByRule()).value();
    explanation_ = executable.Explain();
    workspace_size_ = executable.workspace_size();
    EXPECT_OK(CheckAgainstReference(executable, *stream_, {.magnitude = 1}))
        << explanation_;
    std::vector<std::string> steps;
    for (const PieceReport& piece : executable.pieces())
      steps.push_back(absl::StrJoin(piece.ops, "+"));
    return steps;
  }

  Target target_;
  GreedyEngine* greedy_ = nullptr;
  std::string explanation_;
  int64_t workspace_size_ = 0;
};

TEST_F(WidePieceTest, EachOperandHasItsPrologue) {
  target_.engines.push_back(std::make_unique<LoopEngine>());  // For the norm.
  constexpr std::string_view kText = R"(
    input s: f64[6]
    input q: i8[6,6]
    output y = matmul(rms_norm(x, s), mul(convert(q, to=f64), s)))";
  EXPECT_THAT(Steps(kText), ElementsAre("rms_norm+convert+mul+matmul"));
  greedy_->fuses = [](int place, const Node&) { return place == 1; };
  EXPECT_EQ(Steps(kText).back(), "convert+mul+matmul");
}

TEST_F(WidePieceTest, AnEpilogueHoldsViewsSideInputsOutputsAndReductions) {
  EXPECT_THAT(
      Steps(R"(
    input b: f32[3]
    output p = reshape(matmul(x, w), dims=[4,2,3])
    output y = gelu(add(p, convert(b, to=f64)))
    output rows = reduce_sum(y, axes=[1,2])
    output columns = reduce_amax(y, axes=[0]))"),
      ElementsAre("matmul+reshape+convert+add+gelu+reduce_sum+reduce_amax"));
  EXPECT_EQ(workspace_size_, 0);
}

TEST_F(WidePieceTest, AViewThatOnlyLaterStepsReadStaysOutside) {
  greedy_->fuses = [](int place, const Node&) {
    return place == Engine::kEpilogue;
  };
  EXPECT_THAT(Steps(R"(
    p = matmul(x, w)
    v = slice(p, start=[0,2])
    q = tanh(slice(p, end=[4,4]))
    output y = matmul(q, v))"),
              ElementsAre("matmul+slice+tanh", "matmul"));
}

TEST_F(WidePieceTest, AnEpilogueStopsAtAnotherAnchorThatNeedsItsValues) {
  EXPECT_THAT(Steps(R"(
    p = relu(matmul(x, w))
    output y = add(p, matmul(p, w)))"),
              ElementsAre("matmul+relu", "matmul+add"));
}

TEST_F(WidePieceTest, UpdatesEndAProductsPieceAndWorkInPlace) {
  EXPECT_THAT(Steps(R"(
    input keys: f64[50,3]
    input values: f64[50,3]
    input i: i32[4]
    p = matmul(x, w)
    output k = scatter(keys, i, tanh(slice(p, end=[4,3]))) aliases keys
    output v = scatter(values, i, slice(p, start=[0,3])) aliases values
    output y = matmul(transpose(k, order=[1,0]), v))"),
              ElementsAre("matmul+slice+tanh+scatter+slice+scatter", "matmul"));
  EXPECT_EQ(workspace_size_, 0);
}

TEST_F(WidePieceTest, AnUpdateEndsALoopButDoesNotComputeWhatItChanges) {
  EXPECT_THAT(Steps(R"(
    input i: i32[4]
    output y = scatter_add(exp(w), i, mul(tanh(x), 2)))"),
              ElementsAre("exp", "tanh+mul+scatter_add"));
}

TEST_F(WidePieceTest, APieceNeverReadsWhatItOverwrites) {
  EXPECT_THAT(Steps(R"(
    input i: i32[4]
    output y = scatter(w, i, tanh(matmul(x, w))) aliases w)"),
              ElementsAre(testing::_, testing::Not(HasSubstr("matmul"))));
  EXPECT_THAT(Steps("output y = exp(tanh(matmul(x, w))) aliases x"),
              ElementsAre("matmul", "tanh+exp"));
}

TEST_F(WidePieceTest, ADeclinedEpilogueLeavesItsPointwisePartAndOneReason) {
  target_.engines.push_back(std::make_unique<LoopEngine>());
  greedy_->screen = [](const Piece& piece) {
    return std::ranges::count(piece.OpNames(), "reduce_sum") > 0
               ? Decline("sums nothing")
               : absl::OkStatus();
  };
  // The terms are stored as bools, and widened by the loop that reads them.
  EXPECT_THAT(Steps(R"(
    p = matmul(x, w)
    terms = convert(cmp_gt(mul(p, tanh(p)), 1), to=f32)
    output y = neg(reduce_sum(terms, axes=[0])))"),
              ElementsAre("matmul+tanh+mul+cmp_gt", "convert+reduce_sum+neg"));
  EXPECT_THAT(explanation_,
              HasSubstr("not greedy: with 6 more ops: sums nothing"));
  EXPECT_EQ(explanation_.find("sums nothing"),
            explanation_.rfind("sums nothing"));
}

TEST_F(WidePieceTest, IsTimedCheckedInSeveralStepsAndSaved) {
  target_.checker = target_.engines[0].get();
  int wide = 0;
  greedy_->screen = [&](const Piece& piece) {
    wide += piece.Work().size() == 4;
    return absl::OkStatus();
  };
  const Graph graph = Parse(R"(
    input x: f32[4,4]
    output y = reduce_sum(tanh(matmul(exp(x), x)), axes=[0]))");
  ASSERT_OK_AND_ASSIGN(const Executable tuned,
                       Compile(target_, graph, {.cache_directory = ""}));
  EXPECT_EQ(wide, 1);
  EXPECT_EQ(tuned.candidates_timed(), 10);  // Four ops alone, and six pieces.
  EXPECT_THAT(tuned.Explain(), testing::Not(HasSubstr("barred")));

  const std::string saved = Compile(target_, graph, ByRule())->Serialize();
  ASSERT_OK_AND_ASSIGN(const Executable loaded,
                       LoadExecutable(target_, saved, {.strict = true}));
  EXPECT_EQ(loaded.pieces().size(), 1);
  EXPECT_OK(CheckAgainstReference(loaded, *stream_));
}

TEST_F(WidePieceTest, RandomGraphsMatchTheReference) {
  int wide = 0;
  for (int seed = 0; seed < kRandomGraphs; ++seed) {
    const auto [graph, inputs] = MakeRandomGraph(seed);
    ASSERT_OK_AND_ASSIGN(const Executable e, Compile(target_, graph, ByRule()));
    for (const PieceReport& piece : e.pieces())
      wide += piece.plan.engine == "greedy";
    EXPECT_OK(CheckExecutable(e, *stream_, inputs,
                              EvaluateInF64(graph, inputs).value(),
                              {.magnitude = 1}));
    ASSERT_FALSE(HasFailure()) << ToText(graph) << e.Explain();
  }
  EXPECT_GT(wide, 100);
}

// Each product has a long epilogue, whose values its successor could also take.
TEST_F(WidePieceTest, AnAnchorAddsAFewSmallRegionsHoweverLongItsEpilogue) {
  constexpr int kLayers = 20;
  GraphBuilder b;
  Value x = b.Input("x", kF32, {4, 4});
  for (int layer = 0; layer < kLayers; ++layer) {
    x = Matmul(x, x);
    for (int i = 0; i < 100; ++i) x = i == 9 ? Softmax(x) : x * Exp(x);
  }
  b.Output("y", x);
  const Layout layout = AssignLayouts(std::move(b).Build().value(), 16).value();
  size_t count = 0;
  for (NodeId id = 0; id < std::ssize(layout.graph.nodes()); ++id) {
    EXPECT_THAT(RegionsAround(layout, id, *target_.engines[0]),
                testing::IsEmpty());
    for (const Region& region : RegionsAround(layout, id, *greedy_)) {
      ++count;
      EXPECT_LE(region.size(), 150);
    }
  }
  EXPECT_GE(count, 2 * kLayers);
  EXPECT_LE(count, 5 * kLayers);
}

}  // namespace
}  // namespace sednn
