// Other releases and settings of NVRTC, cuBLASLt and NCCL than those installed.
#include <dlfcn.h>

#include "cuda/codegen/engines.h"
#include "cuda/cublas/lt_problem.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/nccl_exchange.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "stream_executor/host/host_platform.h"
#include "tests/cuda/mock_nccl.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

using testing::HasSubstr;

TEST(LibrariesTest, NvrtcGivesPtxForAGpuThatItDoesNotKnow) {
  ASSERT_OK_AND_ASSIGN(const NvrtcApi* const nvrtc, Import<NvrtcApi>());
  const std::string source =
      "extern \"C\" __global__ void sednn_k(int* x) { *x = 1; }";
  ASSERT_OK_AND_ASSIGN(const std::string cubin,
                       CompileToCubin(*nvrtc, source, 90));
  EXPECT_EQ(SharedMemoryOf(cubin), 0);
  ASSERT_OK_AND_ASSIGN(const std::string ptx,
                       CompileToCubin(*nvrtc, source, 99));
  EXPECT_THAT(ptx, HasSubstr(".target sm_90\n"));
  EXPECT_THAT(ptx, HasSubstr(".entry sednn_k("));
  EXPECT_EQ(SharedMemoryOf(ptx), std::nullopt);
}

TEST(LibrariesTest, GeneratedKernelsCompileForAGpuPastAllKnownOnes) {
  ASSERT_OK_AND_ASSIGN(const NvrtcApi* const nvrtc, Import<NvrtcApi>());
  Target target = {FindKnownGpu("b200")->description};
  target.device.compute_capability = 990;
  const KernelBuilder build = NvrtcBuilder(*nvrtc, 990, nullptr);
  target.engines.push_back(MakeFusionEngine(target.device, build));
  target.engines.push_back(MakePlainEngine(build));
  EXPECT_OK(Compile(target, Example("attention"), ByRule()));
}

TEST(LibrariesTest, OneCublasIsSparedF32MatricesThatSpanTwoToThe31) {
  ASSERT_OK_AND_ASSIGN(const CublasApi* const real, Import<CublasApi>());
  CublasApi api = *real;
  const auto lower = [&](std::string_view dtype, int rows) {
    const Graph graph = Parse(absl::StrCat(
        "input a: ", dtype, "[", rows, ",2] strides[16,1]\ninput b: ", dtype,
        "[2,1]\noutput y = matmul(a, b)"));
    return LtProblem::Of(api, {graph, std::vector<int>(3, kFullAlignment)},
                         /*tf32=*/false);
  };
  api.cublasLtGetVersion = [] { return size_t{130600}; };
  EXPECT_ERROR(lower("f32", 1 << 27), kUnimplemented, "known fault");
  EXPECT_OK(lower("f32", (1 << 27) - 1));
  EXPECT_OK(lower("f16", 1 << 27));
  api.cublasLtGetVersion = [] { return size_t{130403}; };
  EXPECT_OK(lower("f32", 1 << 27));
}

TEST(LibrariesTest, ANonBlockingCommunicatorIsAwaited) {
  LoadDriverOrStub();
  ASSERT_NE(dlopen("$ORIGIN/libmock_nccl.so", RTLD_NOW), nullptr) << dlerror();
  ASSERT_OK_AND_ASSIGN(StreamExecutor* const executor,
                       host::GetHostPlatform().ExecutorForDevice(0));
  ASSERT_OK_AND_ASSIGN(const auto stream, executor->CreateStream());
  MockCommunicator communicator;
  ASSERT_OK_AND_ASSIGN(const auto exchange, NcclExchange::Wrap(&communicator));
  EXPECT_EQ(exchange->ranks(), 4);

  communicator.polls_left = 3;  // A call of the owner's.
  EXPECT_OK(exchange->AllReduce(*stream, {}));
  EXPECT_EQ(communicator.reductions, 1);
  EXPECT_EQ(communicator.polls_left, 0);

  communicator = {.outcome = 2};
  EXPECT_ERROR(exchange->AllReduce(*stream, {}), kInternal, "the mock failed");
}

}  // namespace
}  // namespace sednn::gpu
