#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

TEST(BuilderTest, KeepsItsFirstError) {
  GraphBuilder b;
  const Value q = b.Input("q", kBF16, {4, 32, 512, 128});
  const Value k = b.Input("k", kBF16, {4, 12, 512, 128});
  b.Output("o", Softmax(Attention(q, k, k) + 1));
  EXPECT_ERROR(std::move(b).Build(), kInvalidArgument,
               "attention: q has 32 heads, which is not a multiple of k's 12");
}

TEST(BuilderTest, RefusesValuesOfOtherBuildersAndUnsetOnes) {
  GraphBuilder other;
  const Value foreign = other.Input("x", kF32, {2});
  for (const Value bad : {foreign, Value()}) {
    GraphBuilder b;
    b.Output("y", b.Input("x", kF32, {2}) + bad);
    EXPECT_ERROR(std::move(b).Build(), kInvalidArgument,
                 "unset or belongs to another");
  }
}

TEST(BuilderTest, NeverChangesTheGraphThatItBuilt) {
  GraphBuilder b;
  const Value x = b.Input("x", kF32, {2});
  b.Output("y", x + x);
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
  EXPECT_ERROR(x.builder()->TakeStatus(), kFailedPrecondition, "already built");
  x.builder()->Output("z", x * x);
  EXPECT_EQ(graph.nodes().size(), 1);
  EXPECT_EQ(graph.outputs().size(), 1);
  EXPECT_EQ(x.dims(), Dims{2});
}

TEST(GraphTest, UnsetUidsTakeTheFreeNumbersFromOne) {
  std::vector<int64_t> uids;
  for (const Port& port :
       Parse("input a: f32\noutput y = neg(a) uid 2\nweight b: f32\noutput b")
           .ports()) {
    uids.push_back(port.uid);
  }
  EXPECT_THAT(uids, testing::ElementsAre(1, 3, 2, 4));
}

TEST(GraphTest, TheFingerprintIgnoresNamesAndIdleStridesOnly) {
  const auto of = [](std::string_view input, std::string_view call) {
    return Parse(absl::StrCat(input, "\noutput y = ", call)).Fingerprint();
  };
  const std::string base = of("input x: f32[1,4]", "softmax(x)");
  EXPECT_EQ(base,
            of("input z: f32[1,4] strides[999,1] uid 9", "softmax(z, axis=1)"));
  EXPECT_NE(base, of("input x: f32[1,4] strides[4,2]", "softmax(x)"));
  EXPECT_NE(base, of("input x: f32[1,4]", "softmax(x, axis=0)"));
  EXPECT_NE(base, of("weight x: f32[1,4]", "softmax(x)"));
}

TEST(StridesTest, AReshapeIsAViewOnlyWithinContiguousRuns) {
  EXPECT_EQ(ReshapeStrides({2, 3, 4}, {12, 4, 1}, {4, 1, 6}), Dims({6, 0, 1}));
  EXPECT_EQ(ReshapeStrides({2, 12}, {100, 2}, {2, 3, 4}), Dims({100, 8, 2}));
  EXPECT_EQ(ReshapeStrides({2, 3}, {0, 0}, {6}), Dims({0}));
  EXPECT_EQ(ReshapeStrides({2, 3}, {1, 2}, {6}), std::nullopt);
  EXPECT_EQ(ReshapeStrides({2, 3}, {4, 1}, {3, 2}), std::nullopt);
}

TEST(ElementsTest, RoundsToNearestEvenAndSaturates) {
  EXPECT_EQ(RoundTo(kBF16, 257), 256);
  EXPECT_EQ(RoundTo(kBF16, 259), 260);
  EXPECT_EQ(RoundTo(kF16, 65520), INFINITY);
  EXPECT_EQ(RoundTo(kI8, 2.5), 2);
  EXPECT_EQ(RoundTo(kI8, -3.5), -4);
  EXPECT_EQ(RoundTo(kU8, -1), 0);
  EXPECT_EQ(RoundTo(kI32, 1e10), INT32_MAX);
  EXPECT_EQ(RoundTo(kI64, NAN), 0);
  EXPECT_EQ(RoundTo(kBool, 0.1), 1);
}

}  // namespace
}  // namespace sednn
