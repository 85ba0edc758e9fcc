#include "dnn/reference/compare.h"

#include <cmath>

#include "tests/harness/harness.h"

namespace sednn {
namespace {

absl::Status Check(const std::vector<double>& got,
                   const std::vector<double>& want, double flips = 0) {
  const TensorType type = {kF64, {std::ssize(got)}};
  return Difference(Tensor(type, got), Tensor(type, want)).Check({1e-2, flips});
}

TEST(DifferenceTest, CatchesEachKindOfError) {
  EXPECT_OK(Check({1.005, NAN, -INFINITY}, {1, NAN, -INFINITY}));
  EXPECT_ERROR(Check({1.02, -1.02}, {1, -1}), kDataLoss,
               "relative error is 0.02");
  EXPECT_ERROR(Check({1e-9}, {0}), kDataLoss, "relative error");
  EXPECT_ERROR(Check({NAN, INFINITY}, {1, -INFINITY}), kDataLoss,
               "2 elements differ");
  std::vector<double> one_wrong(100000, 1);
  one_wrong[5] = 0;
  EXPECT_ERROR(Check(one_wrong, {1}), kDataLoss, "off by 1");
}

TEST(TolerancesTest, FollowTheTypesOnEachPath) {
  const Graph graph = Parse(R"(
    input x: f32[2,2]
    input i: i32[2]
    output exact = neg(i)
    output product = matmul(x, x)
    output narrow = convert(convert(x, to=bf16), to=f32))");
  const std::vector<Tolerance> tolerances = Tolerances(graph, false);
  EXPECT_EQ(tolerances[0].relative, 0);
  EXPECT_EQ(tolerances[1].relative, 1e-5);
  EXPECT_NEAR(tolerances[2].relative, 6e-3, 1e-6);
  EXPECT_EQ(Tolerances(graph, true)[1].relative, 2e-3);
}

TEST(TolerancesTest, AllowFlipsOnlyAfterAnInexactValue) {
  const std::vector<Tolerance> tolerances = Tolerances(Parse(R"(
    input x: f32[2,2]
    output exact = convert(x, to=f8e4m3)
    output rounded = convert(exp(x), to=f8e4m3))"),
                                                       false);
  EXPECT_EQ(tolerances[0].relative + tolerances[0].flips, 0);
  EXPECT_EQ(tolerances[1].relative, 0);
  EXPECT_NEAR(tolerances[1].flips, 1.6e-4, 1e-9);

  std::vector<double> got(100, 1);
  got[3] = got[4] = 0;
  EXPECT_OK(Check(got, {1}, 0.02));
  EXPECT_ERROR(Check(got, {1}, 0.01), kDataLoss, "relative error");
}

}  // namespace
}  // namespace sednn
