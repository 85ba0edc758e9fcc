// Real cuDNN must accept what is lowered to it, and NVRTC must compile what is
// generated. Neither needs a GPU.
#include <algorithm>

#include "cuda/cuda_dnn.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "dnn/io/text.h"
#include "stream_executor/host/host_platform.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

std::unique_ptr<CudnnSupport> Described(std::string_view nickname = "h200") {
  auto dnn =
      std::make_unique<CudnnSupport>(FindKnownGpu(nickname)->description);
  EXPECT_OK(dnn->Init());
  return dnn;
}

// Builds every plan that a generating engine has for the main piece.
void ExpectAllPlansCompile(const CudnnSupport& dnn, const Graph& graph) {
  CompileOptions options = ByRule({"fusion", "kernel"});
  ASSERT_OK_AND_ASSIGN(const auto plans,
                       ListPlans(dnn.target(), graph, options));
  for (const Plan& plan : plans) {
    options.plan = plan;
    EXPECT_OK(dnn.Compile(graph, options)) << plan.engine << plan.ToString();
  }
}

using CaseTest = testing::TestWithParam<Case>;

TEST_P(CaseTest, BuildsOnTheEnginesThatItRequires) {
  const auto dnn = Described();
  const Graph graph = Parse(GetParam().text);
  for (const std::string engine : {"cudnn", "fusion"}) {
    if (!GetParam().Requires(engine)) continue;
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn->Compile(graph, ByRule({engine, "kernel"})));
    EXPECT_OK(CheckRunsWhole(executable, engine));
  }
  ExpectAllPlansCompile(*dnn, graph);
}

INSTANTIATE_TEST_SUITE_P(All, CaseTest, testing::ValuesIn(AllCases()),
                         [](const auto& info) { return info.param.name; });

using ExampleTest = testing::TestWithParam<std::string>;

TEST_P(ExampleTest, CudnnTakesEveryHeavyOpAndEveryKernelCompiles) {
  const auto dnn = Described();
  const Graph graph = Example(GetParam());
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn->Compile(graph, ByRule()));
  int heavy = 0;
  for (const PieceReport& piece : executable.pieces()) {
    const std::string& op = piece.ops[0];
    const bool product = op == "conv" || op == "matmul" || op == "attention";
    heavy += product;
    EXPECT_THAT(piece.plan.engine,
                testing::AnyOf("cudnn", product ? "cudnn" : "fusion"))
        << piece.name << "\n"
        << executable.Explain();
  }
  EXPECT_GT(heavy, 0);
  // Without the fusion engine, cuDNN must take norms too.
  ASSERT_OK_AND_ASSIGN(const Executable vendor,
                       dnn->Compile(graph, ByRule({"cudnn", "kernel"})));
  for (const PieceReport& piece : vendor.pieces()) {
    if (piece.plan.engine == "cudnn") continue;
    for (const std::string& op : piece.ops) {
      EXPECT_FALSE(op.ends_with("_norm")) << vendor.Explain();
    }
  }
  EXPECT_OK(dnn->Compile(graph, ByRule({"kernel"})));
}

INSTANTIATE_TEST_SUITE_P(All, ExampleTest,
                         testing::Values("attention", "gpt2", "llama_block",
                                         "resnet18", "resnet50"),
                         [](const auto& info) { return info.param; });

TEST(DescribedGpuTest, RandomGraphsPlanOnEveryKnownGpu) {
  int seed = 0;
  for (const std::string_view nickname : {"a100", "h100", "h200", "b200"}) {
    const auto dnn = Described(nickname);
    EXPECT_OK(dnn->Compile(Example("attention"), ByRule())) << nickname;
    for (int i = 0; i < 15; ++i) {
      const Graph graph = RandomGraph(seed++);
      EXPECT_OK(dnn->Compile(graph, ByRule())) << nickname << "\n"
                                               << ToText(graph);
    }
  }
}

TEST(DescribedGpuTest, SaysWhyCudnnDeclines) {
  const auto dnn = Described();
  const auto explain = [&](std::string_view dims, std::string_view options) {
    const Graph graph = Parse(absl::StrCat(
        "input q: f16", dims, "\noutput o = attention(q, q, q", options, ")"));
    return dnn->Compile(graph, ByRule()).value().Explain();
  };
  EXPECT_THAT(explain("[1,1,8,20]", ""),
              testing::HasSubstr("multiple of 8, got 20"));
  EXPECT_THAT(explain("[65536,1,2,8]", ""), testing::HasSubstr("past 65,535"));
  EXPECT_THAT(explain("[1,1,8,8]", ", causal=true, scale=0"),
              testing::HasSubstr("gives NaN"));
}

TEST(DescribedGpuTest, IndexesPastTwoToThe31) {
  ExpectAllPlansCompile(*Described(),
                        Parse("input x: f16[3,1073741824]\noutput y = neg(x)"));
}

TEST(DescribedGpuTest, ItsExecutablesRunNowhereElse) {
  ASSERT_OK_AND_ASSIGN(
      const Executable executable,
      Described()->Compile(Parse("input x: f32\noutput y = neg(x)"), ByRule()));
  StreamExecutor* const host =
      host::GetHostPlatform().ExecutorForDevice(0).value();
  EXPECT_ERROR(executable.Run(**host->CreateStream(), {}, {}),
               kFailedPrecondition, "described");
  EXPECT_ERROR(host->AsDnn()->Load(executable.Serialize()), kFailedPrecondition,
               "NVIDIA H200");
  EXPECT_OK(Described()->Load(executable.Serialize()));
}

}  // namespace
}  // namespace sednn::gpu
