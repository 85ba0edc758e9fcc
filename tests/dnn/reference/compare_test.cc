#include "dnn/reference/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "dnn/ops/ops.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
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

TEST(DifferenceTest, SeesAllBitsOfIntegers) {
  const auto tensor = [](int64_t value) {
    Tensor x({kI64, {1}});
    std::memcpy(x.view().data, &value, sizeof(value));
    return x;
  };
  EXPECT_OK(Difference(tensor(INT64_MAX), tensor(INT64_MAX)).Check({}));
  EXPECT_ERROR(Difference(tensor(INT64_MAX - 1), tensor(INT64_MAX)).Check({}),
               kDataLoss, "error");
}

TEST(DifferenceTest, BoundsTheCountAndTheSizeOfFlips) {
  std::vector<double> got(100, 1);
  got[3] = got[4] = 0;
  EXPECT_OK(Check(got, {1}, 0.02));
  EXPECT_ERROR(Check(got, {1}, 0.01), kDataLoss, "relative error");
  got[4] = 1e6;
  EXPECT_ERROR(Check(got, {1}, 0.02), kDataLoss, "off by 1e+06");

  std::vector<double> sparse(100, 0);
  sparse[1] = sparse[20] = sparse[50] = sparse[70] = 1;
  EXPECT_ERROR(Check(std::vector<double>(100, 0), sparse, 0.1), kDataLoss,
               "relative error");
}

TEST(TolerancesTest, AllowRoundingsOnlyAfterAnInexactValue) {
  const std::vector<Tolerance> tolerances = Tolerances(Parse(R"(
    input x: f32[2,2]
    output exact = convert(x, to=f8e4m3)
    output rounded = convert(exp(x), to=i8))"),
                                                       false);
  EXPECT_EQ(tolerances[0].relative + tolerances[0].flips, 0);
  EXPECT_FALSE(tolerances[0].rounded);

  const auto check = [&](const std::vector<double>& got) {
    const TensorType type = {kI8, {std::ssize(got)}};
    return Difference(Tensor(type, got), Tensor(type, {100}))
        .Check(tolerances[1]);
  };
  EXPECT_OK(check({100, 101, 100}));
  EXPECT_ERROR(check({100, 102, 100}), kDataLoss, "error");
  EXPECT_ERROR(check({99, 101, 100}), kDataLoss, "error");
}

// The type of a computation, that of its result, and whether that is taken back
// to the first.
class PlantedOutputTest
    : public testing::TestWithParam<std::tuple<DType, DType, bool>> {};

TEST_P(PlantedOutputTest, OnlyTheRightOnePasses) {
  const auto [computed, stored, back] = GetParam();
  GraphBuilder b;
  const Value x = b.Input("x", computed, {16, 256});
  const Value norm = RmsNorm(Exp(x) - 1, b.Input("s", computed, {256}));
  Value y = IsBoolean(stored)
                ? Convert(Pointwise("cmp_gt", {norm, 0.0}), stored)
            : stored == kF8E8M0
                ? Convert(norm * norm * 16 + 0.25, stored)
                : Convert(norm * (BitWidth(stored) < 8 ? 2 : 30), stored);
  if (back) y = Convert(y, computed);
  b.Output("y", y);
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  const Tensor want = EvaluateInF64(graph, inputs)->at(0);
  const Tolerance tolerance = Tolerances(graph, false)[0];

  StreamExecutor& host = *TestExecutor();
  const auto stream = host.CreateStream().value();
  const Executable executable = host.AsDnn()->Compile(graph, ByRule()).value();
  const Tensor right =
      Replay::Create(executable, *stream, inputs)->Submit()->at(0);
  EXPECT_OK(Difference(right, want).Check(tolerance));

  const auto expect_failure = [&](std::string_view fault, const auto& plant) {
    std::vector<double> values = right.ToDoubles();
    plant(values);
    EXPECT_FALSE(
        Difference(Tensor(right.type(), values), want).Check(tolerance).ok())
        << fault;
  };
  expect_failure("zeros", [](auto& v) { std::ranges::fill(v, 0); });
  expect_failure("ones", [](auto& v) { std::ranges::fill(v, 1); });
  expect_failure("shifted",
                 [](auto& v) { std::ranges::rotate(v, v.begin() + 1); });
  expect_failure("half unwritten",
                 [](auto& v) { std::fill_n(v.begin(), v.size() / 2, 0); });
  if (IsBoolean(stored)) return;
  expect_failure("halved", [](auto& v) {
    for (double& value : v) value /= 2;
  });
  if (back) return;
  expect_failure("one element lost",
                 [](auto& v) { *std::ranges::max_element(v) = 0; });
}

INSTANTIATE_TEST_SUITE_P(
    EveryType, PlantedOutputTest,
    testing::Combine(testing::Values(kF32, kF16, kBF16),
                     testing::Values(kF64, kF32, kF16, kBF16, kI64, kI32, kI8,
                                     kU8, kBool, kF8E4M3, kF8E5M2, kF8E8M0,
                                     kF4E2M1, kI4, kB1),
                     testing::Bool()));

}  // namespace
}  // namespace sednn
