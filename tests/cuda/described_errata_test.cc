// The faults of cuDNN that only some GPUs or releases have.
#include "absl/strings/str_cat.h"
#include "cuda/cuda_dnn.h"
#include "cuda/cudnn/errata.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "cuda/runtime/vendor_apis.h"
#include "dnn/compiler/compiler.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

constexpr std::string_view kPacked = ", q_offsets=at, kv_offsets=at";
constexpr std::string_view kOffsets = "input at: i32[3]";

Graph Forward(std::string_view q, std::string_view k, std::string_view v,
              std::string_view options = "", std::string_view inputs = "") {
  return Parse(absl::StrCat("input q: ", q, "\ninput k: ", k, "\ninput v: ", v,
                            "\n", inputs, "\noutput o = attention(q, k, v",
                            options, ")"));
}

Graph Backward(int length, std::string_view options = "",
               std::string_view inputs = "") {
  return Parse(absl::StrCat(
      "input x: f16[1,1,", length, ",64]\ninput lse: f32[1,1,", length, "]\n",
      inputs, "\noutput dq = attention_backward(x, x, x, x, x, lse", options,
      ")"));
}

bool Barred(int version, int sm, const Graph& graph, const Plan& plan) {
  return !cudnn::CheckErrata({version, sm}, {graph}, plan).ok();
}

// The engines of the installed cuDNN that are offered for it.
std::set<int64_t> Offered(int sm, const Graph& graph) {
  DeviceDescription gpu = FindKnownGpu("h200")->description;
  gpu.compute_capability = sm;
  CudnnSupport dnn(gpu);
  EXPECT_OK(dnn.Init());
  CompileOptions options = ByRule();
  options.strict_numerics = false;
  const auto plans = ListPlans(dnn.target(), graph, options);
  std::set<int64_t> ids;
  for (const Plan& plan : plans.value()) {
    if (plan.engine == "cudnn") ids.insert(plan.id);
  }
  return ids;
}

TEST(ErrataTest, APackedBackwardIsOnlyForTheGpusThatReadItsLse) {
  const Graph packed = Backward(32, kPacked, kOffsets);
  EXPECT_THAT(Offered(120, packed), testing::IsEmpty());
  EXPECT_THAT(Offered(120, Backward(32)), testing::Not(testing::IsEmpty()));
  for (const int sm : {80, 89, 120, 121})
    EXPECT_TRUE(Barred(92900, sm, packed, {.id = 7}));
  for (const int sm : {90, 100})
    EXPECT_FALSE(Barred(92900, sm, packed, {.id = 7}));
}

TEST(ErrataTest, SplitKeysInFp8) {
  const std::string_view keys = "f8e4m3[1,2,8192,128]";
  const Graph graph = Forward("f8e4m3[1,2,128,128]", keys, keys);
  const Plan split = {.id = 3, .knobs = {{CUDNN_KNOB_TYPE_STREAM_K, 1}}};
  const Plan whole = {.id = 3, .knobs = {{CUDNN_KNOB_TYPE_STREAM_K, 0}}};
  EXPECT_TRUE(Barred(92400, 100, graph, split));
  EXPECT_TRUE(Barred(92501, 103, graph, split));
  EXPECT_FALSE(Barred(92302, 100, graph, split));
  EXPECT_FALSE(Barred(92600, 100, graph, split));
  EXPECT_FALSE(Barred(92400, 90, graph, split));
  EXPECT_FALSE(Barred(92400, 100, graph, whole));
}

TEST(ErrataTest, WideValues) {
  const std::string_view narrow = "f16[1,2,256,128]";
  const Graph graph = Forward(narrow, narrow, "f16[1,2,256,256]");
  EXPECT_TRUE(Barred(92301, 100, graph, {.id = 3}));
  EXPECT_TRUE(Barred(92801, 107, graph, {.id = 16}));
  EXPECT_FALSE(Barred(92300, 100, graph, {.id = 3}));
  EXPECT_FALSE(Barred(92900, 100, graph, {.id = 3}));
  EXPECT_FALSE(Barred(92801, 100, graph, {.id = 1}));
  EXPECT_FALSE(Barred(92801, 90, graph, {.id = 2}));
  EXPECT_FALSE(Barred(92801, 100, Forward(narrow, narrow, narrow), {.id = 3}));
}

TEST(ErrataTest, APackedForwardOnSm120) {
  const std::string_view x = "f16[1,1,256,64]";
  const Graph packed = Forward(x, x, x, kPacked, kOffsets);
  const std::set<int64_t> offered = Offered(120, packed);
  EXPECT_TRUE(offered.contains(1));
  if (LoadedCudnnVersion() < 92600) {
    EXPECT_EQ(offered.size(), 1);
  }
  EXPECT_TRUE(Barred(92501, 120, packed, {.id = 4}));
  EXPECT_FALSE(Barred(92600, 120, packed, {.id = 4}));
  EXPECT_FALSE(Barred(92501, 120, Forward(x, x, x), {.id = 4}));
}

TEST(ErrataTest, NarrowTilesWithAnF32Bias) {
  const std::string_view x = "bf16[1,1,256,64]";
  const Graph wide = Forward(x, x, x, ", bias=b", "input b: f32[256,256]");
  const Graph same = Forward(x, x, x, ", bias=b", "input b: bf16[256,256]");
  const auto plan = [](int64_t id, int64_t tile) {
    return Plan{.id = id, .knobs = {{CUDNN_KNOB_TYPE_TILE_N, tile}}};
  };
  EXPECT_TRUE(Barred(92800, 100, wide, plan(3, 1)));
  EXPECT_TRUE(Barred(93000, 107, wide, plan(3, 1)));
  EXPECT_FALSE(Barred(92700, 100, wide, plan(3, 1)));
  EXPECT_FALSE(Barred(92800, 100, wide, plan(3, 2)));
  EXPECT_FALSE(Barred(92800, 100, wide, plan(1, 1)));
  EXPECT_FALSE(Barred(92800, 100, same, plan(3, 1)));
  EXPECT_FALSE(Barred(92800, 90, wide, plan(2, 1)));
}

TEST(ErrataTest, ASingleQuery) {
  const std::string_view q = "f16[1,8,1,64]";
  const std::string_view shared = "f16[1,2,512,64]";
  const std::string_view own = "f16[1,8,512,64]";
  const std::string_view causal = ", causal=true, bottom_right=true";
  const Plan plan = {.id = 1};
  EXPECT_TRUE(Barred(91801, 90, Forward(q, shared, shared, causal), plan));
  EXPECT_FALSE(Barred(91900, 90, Forward(q, shared, shared, causal), plan));
  EXPECT_FALSE(Barred(91801, 90, Forward(q, shared, shared), plan));
  EXPECT_FALSE(Barred(91801, 90, Forward(q, own, own, causal), plan));
  EXPECT_THAT(Offered(90, Backward(1)), testing::IsEmpty());
}

TEST(ErrataTest, AQuestionThatCrashesIsNotAsked) {
  EXPECT_ERROR(cudnn::CheckMayAsk({92801, 90}, {Backward(1)}), kUnimplemented,
               "heuristics crash");
  EXPECT_OK(cudnn::CheckMayAsk({92900, 90}, {Backward(1)}));
  EXPECT_OK(cudnn::CheckMayAsk({92801, 90}, {Backward(2)}));
}

}  // namespace
}  // namespace sednn::gpu
