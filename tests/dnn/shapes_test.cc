#include "dnn/shapes.h"

#include "tests/harness/harness.h"

namespace sednn::dnn {
namespace {

using ShapesTest = DeviceTest;

std::string Attending(int batch, int keys, std::string_view strides) {
  return absl::StrFormat(R"(
    input q: f16[%1$d,2,1,64]
    input k: f16[%1$d,2,%2$d,64] %3$s
    output o = attention(q, k, k))",
                         batch, keys, strides);
}

TEST_F(ShapesTest, AnOverrideGivesTheGraphThatWouldHaveBeenWritten) {
  const Graph graph = Parse(Attending(2, 16, "strides[2048,64,128,1]"));
  ASSERT_OK_AND_ASSIGN(
      const Graph longer,
      WithShapes(graph, {{1, {{3, 2, 1, 64}}}, {2, {{3, 2, 40, 64}}}}));
  EXPECT_EQ(longer.Fingerprint(),
            Parse(Attending(3, 40, "strides[5120,64,128,1]")).Fingerprint());
  ASSERT_OK_AND_ASSIGN(
      const Graph strided,
      WithShapes(graph, {{2, {{2, 2, 5, 64}, Dims{4096, 2048, 64, 1}}}}));
  EXPECT_EQ(strided.Fingerprint(),
            Parse(Attending(2, 5, "strides[4096,2048,64,1]")).Fingerprint());
  EXPECT_OK(
      CheckAgainstReference(dnn_->Compile(longer, ByRule()).value(), *stream_));
}

TEST_F(ShapesTest, AnOverrideThatCannotHoldIsRefused) {
  const Graph graph = Parse(
      "input x: f32[4,4]\ninput b: f32[4]\noutput y = add(x, b) aliases x");
  EXPECT_OK(WithShapes(graph, {{1, {{9, 4}}}}));
  const Graph dropout = Parse(
      "input x: f32[1,4]\ninput s: i64[2]\noutput y = mul(x, "
      "neg(random_uniform(s, dims=[1,4])))");
  EXPECT_ERROR(WithShapes(dropout, {{1, {{8, 4}}}}), kInvalidArgument,
               "would repeat");
  EXPECT_OK(
      WithShapes(Parse("input x: i32[1,4]\noutput y = add(x, iota(dims=[4]))"),
                 {{1, {{8, 4}}}}));
  EXPECT_ERROR(WithShapes(graph, {{7, {{4}}}}), kInvalidArgument, "uid 7");
  EXPECT_ERROR(WithShapes(graph, {{1, {{4}}}}), kInvalidArgument, "has rank 2");
  EXPECT_ERROR(WithShapes(graph, {{1, {{-1, 4}}}}), kInvalidArgument,
               "negative");
  EXPECT_ERROR(WithShapes(graph, {{2, {{5}}}}), kInvalidArgument,
               "do not broadcast");
  EXPECT_ERROR(WithShapes(graph, {{3, {{8, 4}}}}), kInvalidArgument,
               "comes out as [4,4]");
  EXPECT_ERROR(
      WithShapes(Parse("input x: f32[4,4]\noutput y = slice(x, start=[0,1])"),
                 {{1, {{8, 4}}}}),
      kInvalidArgument, "slice \"y\" has sizes");
}

TEST_F(ShapesTest, NoOpKeepsASizeThatCouldBeStale) {
  for (const std::string_view call :
       {"reshape(x, dims=[2,12])", "broadcast(x, dims=[5,2,3,4])",
        "resize(x, size=[8])", "conv_dgrad(x, w, input=[2,3,4])",
        "conv_wgrad(x, x, filter=[3,3,1])",
        "avg_pool_backward(x, input=[2,3,8], window=2)"}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f32[2,3,4]\ninput w: f32[3,3,1]\noutput y = ", call));
    EXPECT_ERROR(WithShapes(graph, {{1, {{7, 3, 4}}}}), kInvalidArgument,
                 "has sizes")
        << call;
  }
  const Graph finalized = Parse(R"(
    input x: f32[2,3,4]
    input other: f32[4]
    input s: f32[3]
    sum, squares = genstats(x)
    output y = bn_finalize(sum, squares, s, s, count=8)
    output z = neg(other))");
  EXPECT_ERROR(WithShapes(finalized, {{1, {{7, 3, 4}}}}), kInvalidArgument,
               "has a count");
  EXPECT_OK(WithShapes(finalized, {{2, {{9}}}}));
}

TEST_F(ShapesTest, TheCacheKeepsWhatWasUsedLast) {
  const ShapeCache cache(*dnn_, ByRule(), /*capacity=*/2);
  std::vector<Executable> held;  // So that no address is used twice.
  const auto identity = [&](int size, std::string_view name = "x") {
    held.push_back(
        cache
            .For(Parse(absl::StrFormat(
                "input %1$s: f32[%2$d]\noutput y = neg(%1$s)", name, size)))
            .value());
    return &held.back().graph();
  };
  const Graph* const one = identity(1);
  const Graph* const two = identity(2);
  EXPECT_EQ(identity(1), one);
  EXPECT_EQ(identity(1, "z")->inputs()[0].name, "z");
  EXPECT_EQ(identity(1), one);
  EXPECT_NE(identity(2), two);
}

}  // namespace
}  // namespace sednn::dnn
