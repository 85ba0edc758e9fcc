// Plan control and changing shapes, with real cuDNN and NVRTC and no GPU.
#include <algorithm>
#include <atomic>

#include "absl/strings/str_replace.h"
#include "cuda/codegen/engines.h"
#include "cuda/cuda_dnn.h"
#include "cuda/cudnn/lower/lowering.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/serialization.h"
#include "support/file.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

constexpr std::string_view kConv = R"(
  input x: f16[8,64,28,28] strides[50176,1,1792,64]
  input w: f16[64,64,3,3] strides[576,1,192,64]
  output y = conv(x, w, padding=1) strides[50176,1,1792,64])";

class DescribedControlTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(dnn_.Init()); }

  CudnnSupport dnn_{FindKnownGpu("h200")->description};
  CudnnGraph graph_{Parse(kConv)};
  CompileOptions options_ = ByRule({"cudnn"});
};

TEST_F(DescribedControlTest, OnlyOtherSizesShareCudnnsKernelCache) {
  const auto topology = [](std::string_view text, std::string_view first,
                           std::string_view second) {
    const Piece piece = {
        Parse(absl::StrReplaceAll(text, {{"$0", first}, {"$1", second}})),
        std::vector(4, kFullAlignment)};
    cudnn::OperationGraph lowered(piece, {});
    EXPECT_OK(cudnn::Lower(lowered));
    return lowered.Topology();
  };
  constexpr std::string_view kProduct = R"(
    input x: bf16[$0,64]
    input w: bf16[64,64]
    input b: bf16[$1,64]
    output y = add(matmul(x, w), b))";
  EXPECT_EQ(topology(kProduct, "128", "1"), topology(kProduct, "200", "1"));
  EXPECT_NE(topology(kProduct, "128", "1"), topology(kProduct, "128", "128"));

  constexpr std::string_view kFiltered = R"(
    input x: f16[$0,16,8,8] strides[1024,1,128,16]
    input w: f16[16,16,3,3] strides[144,1,48,16]
    input b: f16[16,1,1]
    output y = add(conv(x, w, padding=1, flip=$1), b) strides[1024,1,128,16])";
  EXPECT_EQ(topology(kFiltered, "8", "false"),
            topology(kFiltered, "24", "false"));
  EXPECT_NE(topology(kFiltered, "8", "false"),
            topology(kFiltered, "8", "true"));
}

TEST_F(DescribedControlTest, ListsAreJoinedInTheOrderAsked) {
  const auto plans = [&](std::vector<Heuristic> lists) {
    options_.heuristics = std::move(lists);
    EXPECT_OK(graph_.PrepareWith(dnn_, options_));
    return graph_.plans();
  };
  const Plan best = plans({Heuristic::kA}).at(0);
  const Plan general = plans({Heuristic::kFallback}).at(0);
  EXPECT_NE(best, general);
  EXPECT_TRUE(best.notes.contains("TENSOR_CORE"));
  EXPECT_EQ(plans({Heuristic::kA, Heuristic::kFallback}).at(0), best);
  EXPECT_EQ(plans({Heuristic::kFallback, Heuristic::kA}).at(0), general);
  EXPECT_FALSE(plans({Heuristic::kB}).empty());
}

TEST_F(DescribedControlTest, AListedPlanCanBeMadeFromItsFamily) {
  ASSERT_OK(graph_.PrepareWith(dnn_, options_));
  const Plan best = graph_.plans().at(0);
  ASSERT_OK_AND_ASSIGN(const auto families, graph_.Families(dnn_));
  const auto family = std::ranges::find(
      families, best.id, [](const PlanFamily& f) { return f.plan.id; });
  ASSERT_NE(family, families.end());
  for (const auto& [knob, value] : best.knobs)
    EXPECT_THAT(family->knobs.at(knob), testing::Contains(value));
  ASSERT_OK_AND_ASSIGN(const int64_t id,
                       graph_.AddPlan(dnn_, {"cudnn", best.id, best.knobs}));
  ASSERT_OK(graph_.Build(dnn_, id));
  EXPECT_EQ(graph_.plans()[id].notes, best.notes);
  EXPECT_EQ(graph_.Tag(id).value(), "conv_" + best.Name());
}

TEST_F(DescribedControlTest, PlansForFewerMultiprocessors) {
  const Graph conv = Parse(kConv);
  const Plan on_all = dnn_.Compile(conv, options_).value().pieces()[0].plan;
  options_.sm_count = 8;
  ASSERT_OK_AND_ASSIGN(const Executable on_eight, dnn_.Compile(conv, options_));
  EXPECT_NE(on_eight.pieces()[0].plan, on_all);
  EXPECT_OK(dnn_.Load(on_eight.Serialize(), {.strict = true}));
  options_.sm_count = 133;
  EXPECT_ERROR(dnn_.Compile(conv, options_), kInvalidArgument,
               "has 132 multiprocessors");
}

TEST_F(DescribedControlTest, StepsGiveTheirSharedMemory) {
  const auto shared = [&](std::string_view text, const char* engine) {
    return dnn_.Compile(Parse(text), ByRule({engine}))
        .value()
        .pieces()[0]
        .shared_memory_size;
  };
  EXPECT_EQ(shared("input x: f32[8]\noutput y = neg(x)", "fusion"), 0);
  // Two tiles of 16 x 65 floats, and the KiB that sm_90 reserves.
  EXPECT_EQ(shared(kConv, "kernel"), 2 * 16 * 65 * 4 + 1024);
  EXPECT_GT(shared("input a: f16[1024,1024]\noutput c = matmul(a, a)", "cudnn"),
            16 << 10);
}

TEST_F(DescribedControlTest, ReleasedFilesLoad) {
  CudnnSupport saved(
      GpuFromJson(ReadFile("tests/saved/1/h200.json").value()).value());
  ASSERT_OK(saved.Init());
  EXPECT_EQ(saved.target().key, dnn_.target().key);
  EXPECT_OK(saved.Load(ReadFile("tests/saved/1/h200.sednn").value(),
                       {.may_grow_workspace = true, .cache_directory = ""}));
}

std::atomic<int> compilations = 0;

// The generating engines, on an NVRTC that counts.
Target CountingTarget() {
  static const NvrtcApi& real = *Import<NvrtcApi>().value();
  static const NvrtcApi counting = [] {
    NvrtcApi api = real;
    api.nvrtcCompileProgram = [](nvrtcProgram program, int count,
                                 const char* const* options) {
      ++compilations;
      return real.nvrtcCompileProgram(program, count, options);
    };
    return api;
  }();
  const KernelBuilder build = NvrtcBuilder(counting, 90, nullptr);
  Target target = {FindKnownGpu("h200")->description};
  target.engines.push_back(MakeFusionEngine(target.device, build));
  target.engines.push_back(MakePlainEngine(build));
  return target;
}

// The example is odd, so its kernels take odd lengths.
TEST_F(DescribedControlTest, NamedSizesCompileNothingNearTheirExample) {
  CompileOptions options = ByRule();
  options.cache_directory = FreshDirectory();
  const Graph graph = Parse(R"(
    size length in [1,4096] example 301
    input x: bf16[4,length,256]
    input mask: bool[4,1,1,length]
    weight gain: f32[256]
    weight w: bf16[256,256]
    h = gelu(matmul(layer_norm(x, gain, gain), w))
    q = transpose(reshape(h, dims=[4,length,4,64]), order=[0,2,1,3])
    output o = attention(q, q, q, mask=mask)
    output count = div(reduce_sum(convert(mask, to=f32), axes=[3]), length))");
  ASSERT_OK_AND_ASSIGN(const Executable sized, dnn_.Compile(graph, options));
  EXPECT_GT(sized.kernels_compiled(), 0);
  for (const int length : {259, 333, 575, 1001, 2047}) {
    ASSERT_OK_AND_ASSIGN(const Executable own, sized.At({{"length", length}}));
    EXPECT_EQ(own.kernels_compiled(), 0) << length << "\n" << own.Explain();
    EXPECT_THAT(own.pieces(),
                testing::Each(testing::Field(
                    &PieceReport::plan,
                    testing::Field(&Plan::engine, testing::Ne("cudnn")))));
  }
  // What a far size compiles, another process finds in the cache.
  EXPECT_GT(sized.At({{"length", 1}})->kernels_compiled(), 0);
  CudnnSupport other(FindKnownGpu("h200")->description);
  ASSERT_OK(other.Init());
  ASSERT_OK_AND_ASSIGN(const Executable again, other.Compile(graph, options));
  EXPECT_EQ(again.kernels_compiled(), 0);
  EXPECT_EQ(again.At({{"length", 1}})->kernels_compiled(), 0);
}

using SharedKernelsTest = testing::TestWithParam<std::string_view>;

TEST_P(SharedKernelsTest, ServeOtherBatchesAndLengths) {
  const Target target = CountingTarget();
  const auto count = [&](int batch, int length, bool dynamic_shapes) {
    const Graph graph =
        Parse(absl::StrReplaceAll(GetParam(), {{"$B", absl::StrCat(batch)},
                                               {"$S", absl::StrCat(length)}}));
    CompileOptions options = ByRule();
    options.dynamic_shapes = dynamic_shapes;
    compilations = 0;
    const std::string saved =
        Compile(target, graph, options).value().Serialize();
    const int count = compilations;
    EXPECT_OK(LoadExecutable(CountingTarget(), saved, {.strict = true}));
    EXPECT_EQ(compilations, count) << "loading compiled";
    return count;
  };
  EXPECT_GT(count(3, 100, true), 0);
  EXPECT_EQ(count(7, 100, true), 0);
  EXPECT_EQ(count(5, 1001, true), 0);
  EXPECT_GT(count(5, 1001, false), 0);
}

INSTANTIATE_TEST_SUITE_P(
    All, SharedKernelsTest,
    testing::Values(
        "input x: f16[$B,$S,256]\ninput b: f16[$S,256]\noutput y = gelu(add(x, "
        "b))",
        "input x: f16[$B,$S,768]\ninput s: f16[768]\noutput y = layer_norm(x, "
        "s, s)",
        "input x: f16[$B,$S,8,64]\noutput y = transpose(x, order=[0,2,1,3])",
        "input t: f32[500,64]\ninput i: i32[$B,$S]\noutput y = gather(t, i)",
        "input x: f64[$B,$S,48]\ninput w: f64[48,24]\noutput y = matmul(x, w)",
        "input q: f16[$B,4,$S,64]\noutput o = attention(q, q, q, "
        "causal=true)"));

}  // namespace
}  // namespace sednn::gpu
