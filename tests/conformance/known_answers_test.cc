// Inputs whose results are known in closed form, many of them faults that other
// libraries have had. Each runs on every engine.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/reference/random_inputs.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using Values = std::vector<double>;
using Outputs = std::vector<Values>;

class KnownAnswerTest : public DeviceTest {
 protected:
  // The outputs with each engine in turn. An input's values repeat to fill it.
  std::vector<Outputs> OnEachEngine(const std::string& text,
                                    const std::vector<Values>& data,
                                    int replays = 1) {
    const Graph graph = Parse(text);
    std::vector<Tensor> inputs;
    for (const Port& port : graph.inputs())
      inputs.emplace_back(port.type, data[inputs.size()]);
    const auto& engines = dnn_->target().engines;
    std::vector<Outputs> all;
    for (const auto& engine : engines) {
      CompileOptions options = ByRule(
          {std::string(engine->name()), std::string(engines.back()->name())});
      options.allow_tf32 = false;
      const Replay replay =
          Replay::Create(dnn_->Compile(graph, options).value(), *stream_,
                         inputs)
              .value();
      for (int i = 1; i < replays; ++i) EXPECT_OK(replay.Submit());
      const std::vector<Tensor> outputs = replay.Submit().value();
      Outputs& values = all.emplace_back();
      for (const Tensor& output : outputs) values.push_back(output.ToDoubles());
    }
    return all;
  }
};

std::string Nhwc(const Dims& dims) {
  return absl::StrCat(ToString(dims), " strides",
                      ToString(ChannelsLastStrides(dims)));
}

TEST_F(KnownAnswerTest, BatchNormFarFromZero) {
  for (const std::string& x : {std::string("[2,3,4,4]"), Nhwc({2, 8, 4, 4})}) {
    const std::string channels = x.substr(3, 1);
    for (const Outputs& out : OnEachEngine(
             absl::StrCat("input x: f32", x, "\ninput s: f32[", channels,
                          "]\ninput b: f32[", channels, "]\n",
                          "y, mean, r = batch_norm(x, s, b)\ndx, ds, db = "
                          "batch_norm_backward(y, x, s, mean, r)\n",
                          "output y", x.substr(9),
                          "\noutput mean\noutput r\noutput ds\noutput dx"),
             {{9999, 10001}, {1}, {0}})) {
      for (size_t i = 0; i < out[0].size(); ++i) {
        EXPECT_NEAR(out[0][i], i % 2 == 0 ? -0.999995 : 0.999995, 1e-3);
      }
      EXPECT_THAT(out[1], Each(DoubleNear(10000, 1e-3)));
      EXPECT_THAT(out[2], Each(DoubleNear(0.999995, 1e-3)));
      EXPECT_THAT(out[3], Each(DoubleNear(32, 0.1)));
      EXPECT_THAT(out[4], Each(DoubleNear(0, 1e-2)));
    }
  }
}

TEST_F(KnownAnswerTest, MaxPoolKeepsNanInEveryChannel) {
  for (const std::string_view type : {"f32", "f64"}) {
    for (int64_t channels = 1; channels <= 9; ++channels) {
      for (const Outputs& out : OnEachEngine(
               absl::StrCat("input x: ", type, Nhwc({1, channels, 2, 2}),
                            "\noutput y = max_pool(x, window=2)"),
               {{1, NAN, 3, 2}})) {
        EXPECT_THAT(out[0], Each(testing::IsNan())) << type << channels;
      }
    }
  }
}

TEST_F(KnownAnswerTest, StridesOfUnitAxesChangeNeitherResultNorPlan) {
  std::string packed;
  for (const int stride : {32, 0, 1, 7, 999}) {
    const std::string text =
        absl::StrCat("input x: f32[1,4,1,8] strides[", stride, ",1,", stride,
                     ",4]\ninput w: f32[8,4,1,3]\noutput y = conv(x, w)");
    const std::string plan =
        dnn_->Compile(Parse(text), ByRule()).value().Explain();
    if (packed.empty()) packed = plan;
    EXPECT_EQ(plan, packed);
    for (const Outputs& out :
         OnEachEngine(text, {{0, 1, 2, 3, 4, 5, 6, 7}, {1}})) {
      for (size_t i = 0; i < out[0].size(); ++i)
        EXPECT_EQ(out[0][i], 12 * (i % 6 + 1));
    }
  }
}

TEST_F(KnownAnswerTest, ConvolutionAroundABatchOf65536) {
  Values x;
  for (int n = 0; n < 251; ++n) x.insert(x.end(), 16, n);
  for (const int batch : {65535, 65536, 65537}) {
    for (const Outputs& out : OnEachEngine(
             absl::StrCat(
                 "input x: f32[", batch,
                 ",1,4,4]\ninput w: f32[1,1,2,2]\noutput y = conv(x, w)"),
             {x, {1}})) {
      for (size_t i = 0; i < out[0].size(); ++i)
        ASSERT_EQ(out[0][i], 4 * (i / 9 % 251)) << batch;
    }
  }
}

TEST_F(KnownAnswerTest, BatchNormOfALargeImageWithOddChannels) {
  for (const int64_t side : {10, 100}) {
    Values x;
    for (int64_t i = 0; i < 65 * side * side; ++i) {
      const int64_t channel = i / (side * side);
      x.push_back(static_cast<double>(channel + (i % 2 == 0 ? -1 : 1)));
    }
    for (const Outputs& out : OnEachEngine(
             absl::StrCat("input x: f32", Nhwc({1, 65, side, side}),
                          "\ninput s: f32[65]\ny, mean, r = batch_norm(x, s, "
                          "s, epsilon=0)\noutput mean\noutput r"),
             {x, {1}})) {
      for (int c = 0; c < 65; ++c) EXPECT_NEAR(out[0][c], c, 1e-4);
      EXPECT_THAT(out[1], Each(DoubleNear(1, 1e-4)));
    }
  }
}

TEST_F(KnownAnswerTest, BatchNormOfOneElement) {
  for (const Outputs& out : OnEachEngine(R"(
         input x: f32[1,8,1,1]
         input b: f32[8]
         input m: f32[8]
         input v: f32[8]
         y, mean, r, m2, v2 = batch_norm(x, exp(b), b, running_mean=m, running_variance=v, momentum=0.01)
         output y
         output m2 aliases m
         output v2 aliases v)",
                                         {{5}, {0.25}, {0}, {1}})) {
    EXPECT_THAT(out, ElementsAre(Each(0.25), Each(DoubleNear(0.05, 1e-7)),
                                 Each(DoubleNear(0.99, 1e-7))));
  }
}

// The first words are those of Random123's tests of Philox4x32-10.
TEST_F(KnownAnswerTest, RandomBitsArePhilox) {
  for (const Outputs& out : OnEachEngine(R"(
         input a: i64[2]
         input s: i64[2]
         output bits = philox(a, a, a)
         output u = random_uniform(s, dims=[1]))",
                                         {{0, -1}, {0}})) {
    EXPECT_THAT(out[0], ElementsAre(0x6627E8D5E169C58D >> 11,
                                    0x408F276D41C83B0E >> 11));
    EXPECT_THAT(out[1], ElementsAre(0x6627E8 * 0x1p-24));
  }
}

// Random123's tests of Philox4x32-7 give 5f6fb709 0d893f64 4f121f81 4f730a48
// for zeros. The exclusive or of their top bytes is 52.
TEST_F(KnownAnswerTest, Philox16GivesTheBytesOfPhiloxWords) {
  for (const Outputs& out : OnEachEngine(R"(
         input s: i64[2]
         input zero: i64[1]
         output bits = philox16(zero, zero, iota(dims=[16], type=i64))
         output b = random_bernoulli(s, dims=[8], probability=0.25, generator=philox16)
         output rows = random_bernoulli(s, dims=[2,3], generator=philox16)
         output padded = slice(random_bernoulli(s, dims=[2,16], generator=philox16), end=[2,3]))",
                                         {{0}, {0}})) {
    EXPECT_THAT(out[0],
                ElementsAre(0x0952, 0xB752, 0x6F52, 0x5F52, 0x6452, 0x3F52,
                            0x8952, 0x0D52, 0x8152, 0x1F52, 0x1252, 0x4F52,
                            0x4852, 0x0A52, 0x7352, 0x4F52));
    EXPECT_THAT(out[1], ElementsAre(1, 0, 0, 0, 0, 1, 0, 1));
    EXPECT_EQ(out[2], out[3]);
  }
  // No position is large enough for this counter.
  EXPECT_THAT(
      Philox<7>(0x299F31D0A4093822, 0x0370734413198A2E, 0x85A308D3243F6A88),
      ElementsAre(0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A));
}

TEST_F(KnownAnswerTest, ALookupRoundsDownAndReadsZeroOutside) {
  for (const Outputs& out :
       OnEachEngine(R"(
         input x: f32[2,3]
         input i: i32[3,1]
         input j: f32[4]
         output y = lookup(x, i, j))",
                    {{1, 2, 3, 4, 5, 6}, {1, 0, 2}, {2.75, -0.25, 0, 3}})) {
    EXPECT_THAT(out[0], ElementsAre(6, 0, 4, 0, 3, 0, 1, 0, 0, 0, 0, 0));
  }
}

// With equal scores, o is the mean of the values that a query sees. Keys 0 and
// 1 lie in block -1, which truncation would join with block 0.
TEST_F(KnownAnswerTest, AMaskModDividesIntegersRoundingDown) {
  for (const Outputs& out : OnEachEngine(R"(
         input q: f32[1,1,4,1]
         input v: f32[1,1,6,1]
         output o = attention(q, v, v, mask_mod={cmp_eq(floor(div(sub(key, 2), 3)), sub(query, 1))}))",
                                         {{0}, {1, 3, 4, 6, 8, 32}})) {
    EXPECT_THAT(out[0], testing::Pointwise(DoubleNear(1e-5), {2, 6, 32, 0}));
  }
}

TEST_F(KnownAnswerTest, EachReplayDrawsNewNumbersOfTheRightDistribution) {
  const std::string text = R"(
    input s: i64[2]
    u, s1 = random_uniform(s, dims=[20000], type=bf16)
    n, s2 = random_normal(s1, dims=[20000])
    b, s3 = random_bernoulli(s2, dims=[20000], probability=0.2)
    output u
    output n
    output b
    output s3 aliases s)";
  const auto mean_product = [](const Values& a, const Values& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / 20000;
  };
  const Values ones(20000, 1);
  const Outputs first = OnEachEngine(text, {{7, 0}})[0];
  const Outputs resumed = OnEachEngine(text, {{7, 3}})[0];
  for (const Outputs& second : OnEachEngine(text, {{7, 0}}, /*replays=*/2))
    EXPECT_EQ(second, resumed);
  EXPECT_THAT(resumed[3], ElementsAre(7, 6));
  EXPECT_LT(std::ranges::max(first[0]), 1);
  // Each within five standard errors.
  EXPECT_NEAR(mean_product(first[0], ones), 0.5 - 0x1p-9, 0.01);
  EXPECT_NEAR(mean_product(first[1], ones), 0, 0.035);
  EXPECT_NEAR(mean_product(first[1], first[1]), 1, 0.05);
  EXPECT_NEAR(mean_product(first[2], ones), 0.2, 0.014);
  EXPECT_NEAR(mean_product(first[1], resumed[1]), 0, 0.035);
}

// Two steps of equal odds between the blank and one label. Only the first
// sample is valid: its second label is not used.
TEST_F(KnownAnswerTest, AnInvalidCtcSampleIsNan) {
  for (const Outputs& out :
       OnEachEngine(R"(
         input x: f32[2,8,2]
         input labels: i32[8,2]
         input steps: i32[8]
         input count: i32[8]
         loss, grad = ctc_loss(x, labels, steps, count)
         output loss
         output by_sample = transpose(grad, order=[1,0,2]))",
                    {{7},
                     {1, 9, 0, 1, 2, 1, 1, -1, 1, 1, 1, 1, 1, 1, 1, 1},
                     {2, 2, 2, 2, 3, -1, 2, 2},
                     {1, 1, 1, 2, 1, 1, 3, -1}})) {
    EXPECT_NEAR(out[0][0], -std::log(0.75), 1e-6);
    EXPECT_THAT(absl::MakeSpan(out[0]).subspan(1), Each(testing::IsNan()));
    EXPECT_THAT(absl::MakeSpan(out[1]).first(4),
                testing::Pointwise(DoubleNear(1e-6),
                                   {1.0 / 6, -1.0 / 6, 1.0 / 6, -1.0 / 6}));
    EXPECT_THAT(absl::MakeSpan(out[1]).subspan(4), Each(testing::IsNan()));
  }
}

// With equal logits, each of the T (T + 1) / 2 paths of one label is as likely,
// and (t + 1) (T - t) of them emit it at step t. The loss is above 1000.
TEST_F(KnownAnswerTest, ALargeCtcLossKeepsTheDigitsOfItsGradient) {
  constexpr int kSteps = 200;
  constexpr int kClasses = 500;
  constexpr double kPaths = kSteps * (kSteps + 1) / 2.0;
  for (const Outputs& out : OnEachEngine(R"(
         input x: f32[200,1,500]
         input labels: i32[1,1]
         input steps: i32[1]
         input count: i32[1]
         loss, grad = ctc_loss(x, labels, steps, count)
         output loss
         output grad)",
                                         {{3}, {1}, {kSteps}, {1}})) {
    EXPECT_NEAR(out[0][0], kSteps * std::log(kClasses) - std::log(kPaths),
                2e-4);
    for (int t = 0; t < kSteps; ++t) {
      EXPECT_NEAR(out[1][t * kClasses + 1],
                  1.0 / kClasses - (t + 1) * (kSteps - t) / kPaths, 5e-6);
    }
  }
}

TEST_F(KnownAnswerTest, AWindowThatDoesNotFitGivesNothingAndZeroGradients) {
  for (const int width : {0, 2}) {
    for (const Outputs& out : OnEachEngine(absl::StrFormat(R"(
           input x: f32[1,2,4,%1$d]
           input w: f32[3,2,2,2]
           output y = conv(x, w, dilation=[1,2])
           output dx = conv_dgrad(y, w, input=[1,2,4,%1$d], dilation=[1,2])
           output dw = conv_wgrad(x, y, filter=[3,2,2,2], dilation=[1,2])
           most, at = max_pool(x, window=3)
           output of_max = max_pool_backward(most, at, input=[1,2,4,%1$d], window=3)
           output of_mean = avg_pool_backward(avg_pool(x, window=3), input=[1,2,4,%1$d], window=3))",
                                                           width),
                                           {{NAN}, {NAN}})) {
      const Values zeros(8 * width);
      EXPECT_EQ(out, Outputs({{}, zeros, Values(24), zeros, zeros}));
    }
  }
}

TEST_F(KnownAnswerTest, AWindowMayLieInThePaddingOfAnEmptyAxis) {
  for (const Outputs& out : OnEachEngine(R"(
         input x: f32[1,1,0]
         input w: f32[1,1,2]
         most, at = max_pool(x, window=2, padding=1)
         output most
         output at
         output mean = avg_pool(x, window=2, padding=1, include_padding=true)
         output y = conv(x, w, padding=1))",
                                         {{}, {1}})) {
    EXPECT_EQ(out, Outputs({{-INFINITY}, {0}, {0}, {0}}));
  }
}

TEST_F(KnownAnswerTest, AMaximumNamesTheLastNanOrTheFirstOfEquals) {
  for (const Outputs& out : OnEachEngine(
           "input x: f32[1,1,8]\ny, at = max_pool(x, window=4)\noutput at",
           {{NAN, 9, NAN, 1, 2, 5, 5, 1}})) {
    EXPECT_THAT(out[0], ElementsAre(2, 1));
  }
}

TEST_F(KnownAnswerTest, ASortIsStableAndTakesNanForTheGreatest) {
  for (const Outputs& out : OnEachEngine(R"(
         input x: f32[7]
         y, up = sort(x)
         z, down = top_k(x, k=6)
         output up
         output down
         output y)",
                                         {{1, NAN, 0, -0.0, 1, -NAN, -2}})) {
    EXPECT_THAT(out[0], ElementsAre(6, 2, 3, 0, 4, 1, 5));
    EXPECT_THAT(out[1], ElementsAre(1, 5, 0, 4, 2, 3));
    EXPECT_FALSE(std::signbit(out[2][1]));
    EXPECT_TRUE(std::signbit(out[2][2]));
  }
}

// In f32, the sums of each segment would be rounded otherwise than the next's.
TEST_F(KnownAnswerTest, ARunningSumOfProbabilitiesNeverFalls) {
  Values x(997);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = std::exp(12 * std::sin(static_cast<double>(i * i)) - 18);
  for (const Outputs& out :
       OnEachEngine("input x: f32[32000]\noutput y = cumsum(x)", {x})) {
    EXPECT_TRUE(std::ranges::is_sorted(out[0]));
    EXPECT_GT(out[0].back(), 1);
  }
}

// With a stride of 2, each tap reaches every other element of dx.
TEST_F(KnownAnswerTest, OnTheHostAnInfiniteTapReachesOnlyItsOwnGradients) {
  if (dnn_->target().FindEngine("host") == nullptr) GTEST_SKIP();
  EXPECT_THAT(OnEachEngine(R"(
                input dy: f32[1,1,2]
                input w: f32[1,1,2]
                output dx = conv_dgrad(dy, w, input=[1,1,4], stride=2))",
                           {{1, -2}, {INFINITY, 3}})[0][0],
              ElementsAre(INFINITY, 3, -INFINITY, -6));
}

TEST_F(KnownAnswerTest, BlockScalesRoundUp) {
  for (const Outputs& out : OnEachEngine(R"(
         input x: f32[8]
         y, s = block_quantize(x, block=2, type=f4e2m1)
         z, t = block_quantize(x, block=2, type=f4e2m1, scale_type=f8e4m3)
         output y
         output s
         output t)",
                                         {{6, -1.4, 6.1, 2, 0, 0, 1e-4, 0}})) {
    EXPECT_THAT(out[0], ElementsAre(6, -1.5, 3, 1, 0, 0, 3, 0));
    EXPECT_THAT(out[1], ElementsAre(1, 2, 0x1p-127, 0x1p-15));
    EXPECT_THAT(out[2], ElementsAre(1, 1.125, 0, 0x1p-9));
  }
}

// Far from 0 a rectifier has the slope 1 or 0, and a squashing function 0.
TEST_F(KnownAnswerTest, NoActivationsGradientOverflows) {
  for (const PointwiseMode& mode : PointwiseModes()) {
    const std::string_view name = mode.info.name;
    if (!name.ends_with("_backward")) continue;
    const double slope =
        name == "tanh_backward" || name == "sigmoid_backward" ? 0 : 1;
    for (const Outputs& out : OnEachEngine(
             absl::StrCat("input x: f32[3]\noutput y = ", name, "(1, x)"),
             {{-1e30, 1e20, 1e30}})) {
      EXPECT_THAT(out[0], ElementsAre(0, slope, slope)) << name;
    }
  }
}

TEST_F(KnownAnswerTest, UpdatesInPlaceNeedNoCopy) {
  for (const std::string_view call :
       {"scatter(x, i, u)", "dynamic_update_slice(x, i, u)"}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f32[4096,64]\ninput i: i32[2]\ninput u: f32[2,64]\ny = ",
        call, "\noutput y aliases x\noutput z = reduce_sum(y, axes=[1])"));
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, ByRule()));
    EXPECT_EQ(executable.pieces().size(), 2);
    EXPECT_LE(executable.workspace_size(), 256);
  }
}

}  // namespace
}  // namespace sednn
