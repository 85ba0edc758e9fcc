#include "dnn/io/text.h"
#include "tests/dnn/compiler/pass_checks.h"

namespace sednn {
namespace {

std::string Simplified(std::string_view text) {
  return Ops(Simplify(Parse(text)).value());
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

}  // namespace
}  // namespace sednn
