// One executable at many sizes. What it should give comes from the same text
// with numbers in place of the names, and the f64 reference.
#include <random>

#include "absl/strings/str_replace.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

struct SizedCase {
  std::string name;
  std::string text;  // With $M and $N for two sizes.
  int most_m;
  int most_n;
};

std::vector<SizedCase> SizedCases() {
  return {{"encoder", R"(
      input x: bf16[$M,$N,64]
      weight places: bf16[100,64]
      weight gain: f32[64]
      weight w: bf16[64,64]
      h = layer_norm(add(x, slice(places, end=[$N,64])), gain, gain)
      p = matmul(h, transpose(mul(w, 0.125), order=[1,0]))
      q = transpose(reshape(p, dims=[$M,$N,2,32]), order=[0,2,1,3])
      o = attention(q, q, q, causal=true)
      output y = reshape(transpose(o, order=[0,2,1,3]), dims=[$M,$N,64]))",
           3, 100},
          {"image", R"(
      input x: f16[2,8,$M,$N]
      weight w: f16[8,1,3,3]
      c = relu(conv(x, w, padding=1, groups=8))
      output y = avg_pool(c, window=2, stride=2)
      output sums = reduce_sum(convert(c, to=f32), axes=[2,3]))",
           20, 24},
          {"rows", R"(
      input x: f32[$M,$N]
      input tail: f32[$M,3]
      output p = softmax(x)
      output top = reduce_max(concatenate(x, tail, exp(x), axis=1), axes=[1])
      at = iota(dims=[$N], type=f32)
      output next = add(x, div(at, add(constant(value=$N), 1))) aliases x)",
           9, 300},
          // At the examples the two are equal, and so share a loop.
          {"coincidence", R"(
      input a: f32[$M]
      input b: f32[$N]
      input s: f32[1]
      e = exp(s)
      output y = add(tanh(a), e)
      output z = add(tanh(b), e)
      output outer = mul(reshape(a, dims=[$M,1]), b))",
           40, 40}};
}

class SizedCaseTest : public DeviceTest,
                      public testing::WithParamInterface<SizedCase> {
 protected:
  void CheckRandomSizes(int count) {
    const SizedCase& c = GetParam();
    const Graph sized = Parse(absl::StrCat(
        "size m in [0,", c.most_m, "]\nsize n in [0,", c.most_n, "]\n",
        absl::StrReplaceAll(c.text, {{"$M", "m"}, {"$N", "n"}})));
    ASSERT_OK_AND_ASSIGN(const Executable compiled,
                         dnn_->Compile(sized, ByRule()));
    ASSERT_OK_AND_ASSIGN(const Executable loaded,
                         dnn_->Load(compiled.Serialize(),
                                    {.strict = true, .cache_directory = ""}));
    std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
    const auto draw = [&](int most, int first, int i) -> int64_t {
      return i < 4 ? first : std::uniform_int_distribution(1, most)(random);
    };
    for (int i = 0; i < count; ++i) {
      const int64_t m = draw(c.most_m, std::array{0, 1, 2, 1}[i % 4], i);
      const int64_t n = draw(c.most_n, std::array{5, 1, 0, 8}[i % 4], i);
      const Graph plain = Parse(absl::StrReplaceAll(
          c.text, {{"$M", absl::StrCat(m)}, {"$N", absl::StrCat(n)}}));
      const std::vector<Tensor> inputs = RandomInputs(plain).MakeAll();
      ASSERT_OK_AND_ASSIGN(
          const Executable executable,
          (i % 2 == 0 ? compiled : loaded).At({{"m", m}, {"n", n}}));
      EXPECT_EQ(executable.candidates_timed(), 0);
      EXPECT_OK(CheckExecutable(executable, *stream_, inputs,
                                EvaluateInF64(plain, inputs).value(),
                                {.magnitude = 1}))
          << "at m=" << m << ", n=" << n << "\n"
          << executable.Explain();
    }
  }
};

// The emulator, where each new kernel takes a second, runs only this one.
using FewSizesConformanceTest = SizedCaseTest;
TEST_P(FewSizesConformanceTest, MatchTheReference) { CheckRandomSizes(8); }

using ManySizesTest = SizedCaseTest;
TEST_P(ManySizesTest, MatchTheReference) { CheckRandomSizes(200); }

constexpr auto kCaseName = [](const auto& info) { return info.param.name; };
INSTANTIATE_TEST_SUITE_P(All, FewSizesConformanceTest,
                         testing::ValuesIn(SizedCases()), kCaseName);
INSTANTIATE_TEST_SUITE_P(All, ManySizesTest, testing::ValuesIn(SizedCases()),
                         kCaseName);

}  // namespace
}  // namespace sednn
