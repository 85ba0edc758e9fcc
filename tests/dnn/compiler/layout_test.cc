#include "tests/dnn/compiler/pass_checks.h"

namespace sednn {
namespace {

using testing::ElementsAre;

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

}  // namespace
}  // namespace sednn
