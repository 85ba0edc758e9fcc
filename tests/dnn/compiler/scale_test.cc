// Very large graphs: their pieces stay small, and their compilation can stop.
#include <functional>

#include "absl/time/clock.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/cover.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/reference.h"
#include "support/cancellation.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

TEST(WideConcatenationTest, KeepsItsOrderInLoopsOfFewOperands) {
  constexpr int kParts = 1500;
  GraphBuilder b;
  std::vector<Value> parts;
  std::vector<Tensor> inputs;
  std::vector<double> want;
  for (int i = 0; i < kParts; ++i) {
    parts.push_back(b.Input(absl::StrCat(i), kF32, {1, 1 + i % 2}));
    inputs.emplace_back(parts.back().type(), std::vector<double>{1.0 * i});
    want.insert(want.end(), 1 + i % 2, i);
  }
  b.Output("y", Concatenate(parts, 1));
  ASSERT_OK_AND_ASSIGN(const Graph tree,
                       SplitConcatenations(std::move(b).Build().value()));
  EXPECT_EQ(EvaluateInF64(tree, inputs)->at(0).ToDoubles(), want);

  ASSERT_OK_AND_ASSIGN(const Layout layout, AssignLayouts(tree, 16));
  for (NodeId id = 0; id < std::ssize(layout.graph.nodes()); ++id) {
    std::vector<Region> regions = LoopsEndingAt(layout, id);
    regions.push_back({id});
    for (const Region& region : regions)
      EXPECT_LE(CutOut(layout, region)->inputs.size(), 192);
  }
}

// A scope that has heard its callback say yes.
class Cancelled {
 public:
  Cancelled() {
    while (CheckCancelled().ok()) absl::SleepFor(absl::Milliseconds(1));
  }

 private:
  CancellationScope scope_{[] { return true; }};
};

using CancellationTest = DeviceTest;

TEST_F(CancellationTest, EveryPassStops) {
  const Graph graph = Parse("input x: f32[8]\noutput y = neg(softmax(x))");
  ASSERT_OK_AND_ASSIGN(const Graph primitives, DecomposeAll(graph));
  ASSERT_OK_AND_ASSIGN(const Layout layout, AssignLayouts(primitives, 16));
  const auto match = [&] { return MatchEngines(dnn_->target(), layout, {}); };
  ASSERT_OK_AND_ASSIGN(const Matches matches, match());
  {
    const Cancelled cancelled;
    EXPECT_ERROR(DecomposeAll(graph), kCancelled, "cancelled");
    EXPECT_ERROR(Simplify(graph), kCancelled, "cancelled");
    EXPECT_ERROR(AssignLayouts(graph, 16), kCancelled, "cancelled");
    EXPECT_ERROR(match(), kCancelled, "cancelled");
    EXPECT_ERROR(Cover(layout, matches), kCancelled, "cancelled");
  }
  EXPECT_OK(Simplify(graph));
}

TEST_F(CancellationTest, AnUnrollingStopsAddingNodes) {
  for (const char* call : {"ctc_loss(x, reshape(n, dims=[1,1]), n, n)",
                           "rnn_backward(x, x, p, lengths=n, hidden=2)"}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f32[8000,1,2]\ninput n: i32[1]\ninput p: f32[48]\n",
        "output y = ", call));
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes()) rewriter.Keep(node);
    const Node& last = graph.nodes().back();
    const Cancelled cancelled;
    const std::vector<Value> results =
        last.op.Decompose(rewriter.Operands(last));
    EXPECT_EQ(results[0].id(), kNone);
    EXPECT_ERROR(rewriter.builder().status(), kCancelled, "cancelled");
  }
}

TEST_F(CancellationTest, APassHearsTheCallbackOfItsCompilation) {
  Target target;
  target.rewrites.emplace_back([](const Graph&, const CompileOptions&) {
    absl::SleepFor(absl::Milliseconds(50));  // Until a question is due.
    absl::Status heard = CheckCancelled();
    heard.Update(absl::InternalError("the pass heard nothing"));
    return heard;
  });
  const Graph graph = Parse("input x: f32[8]\noutput y = neg(x)");
  CompileOptions options = ByRule();
  EXPECT_ERROR(Compile(target, graph, options), kInternal, "heard nothing");
  options.cancelled = [] { return true; };
  EXPECT_ERROR(Compile(target, graph, options), kCancelled, "cancelled");
}

}  // namespace
}  // namespace sednn
