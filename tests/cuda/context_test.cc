// A thread has the context after a call that it had before.
#include <cuda.h>

#include <thread>

#include "cuda/runtime/library.h"
#include "tests/harness/harness.h"

#define ASSERT_DRIVER(function, ...) \
  ASSERT_EQ(Driver().function(__VA_ARGS__), CUDA_SUCCESS)

namespace sednn::gpu {
namespace {

struct GreenContextApi {
  Library library{"libcuda.so.1", SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(cuCtxFromGreenCtx);
  SEDNN_IMPORT(cuCtxGetCurrent);
  SEDNN_IMPORT(cuCtxSetCurrent);
  SEDNN_IMPORT(cuDevResourceGenerateDesc);
  SEDNN_IMPORT(cuDevSmResourceSplitByCount);
  SEDNN_IMPORT(cuDeviceGetDevResource);
  SEDNN_IMPORT(cuGreenCtxCreate);
  SEDNN_IMPORT(cuGreenCtxDestroy);
  SEDNN_IMPORT(cuGreenCtxStreamCreate);
  SEDNN_IMPORT(cuStreamDestroy_v2);
};

const GreenContextApi& Driver() { return **Import<GreenContextApi>(); }

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  EXPECT_EQ(Driver().cuCtxGetCurrent(&context), CUDA_SUCCESS);
  return context;
}

using ContextTest = DeviceTest;

// A call into CUDA on a thread that has no context binds GPU 0's, and creates
// it if the work was for another GPU.
TEST_F(ContextTest, NoCallBindsOneToAThreadThatHasNone) {
  const Graph graph = Parse(R"(
    input x: bf16[2,16,16,64]
    weight w: bf16[16,16,3,3]
    weight m: bf16[64,64]
    weight s: f32[64]
    q = rms_norm(tanh(matmul(conv(x, w, padding=1), m)), s)
    output y = attention(q, q, q, causal=true))");
  std::thread([&] {
    {
      ASSERT_OK_AND_ASSIGN(const auto stream, executor_->CreateStream());
      ASSERT_OK_AND_ASSIGN(
          const Executable tuned,
          dnn_->Compile(graph, {.cache_directory = FreshDirectory()}));
      EXPECT_EQ(CurrentContext(), nullptr) << "compiling";
      ASSERT_OK_AND_ASSIGN(const Executable loaded,
                           dnn_->Load(tuned.Serialize()));
      EXPECT_EQ(CurrentContext(), nullptr) << "loading";
      EXPECT_OK(CheckAgainstReference(loaded, *stream));
      EXPECT_EQ(CurrentContext(), nullptr) << "running";
    }
    EXPECT_EQ(CurrentContext(), nullptr) << "dropping";
  }).join();
  const ThreadPool& pool = *dnn_->target().pool;
  const std::thread::id own = std::this_thread::get_id();
  pool.ParallelFor(1024, [&](int64_t) {
    if (std::this_thread::get_id() == own) return;
    EXPECT_EQ(CurrentContext(), nullptr) << "in the pool";
  });
}

// The norms want a cluster, and a block on every multiprocessor.
TEST_F(ContextTest, AGreenOneStaysCurrentAndRunsEveryKernel) {
  CUdevResource whole;
  CUdevResource part;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CUstream native = nullptr;
  unsigned groups = 1;
  ASSERT_DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  ASSERT_DRIVER(cuDevSmResourceSplitByCount, &part, &groups, &whole, nullptr, 0,
                16);
  ASSERT_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
  ASSERT_DRIVER(cuGreenCtxCreate, &green, description, 0,
                CU_GREEN_CTX_DEFAULT_STREAM);
  ASSERT_DRIVER(cuCtxFromGreenCtx, &context, green);
  ASSERT_DRIVER(cuGreenCtxStreamCreate, &native, green, CU_STREAM_NON_BLOCKING,
                0);

  for (const std::string_view text :
       {"input x: f32[2,65536]\ninput s: f32[65536]\noutput y = rms_norm(x, s)",
        ("input x: f32[2,131072]\ninput s: f32[131072]\n"
         "output y = rms_norm(x, s)"),
        ("input x: f32[8,64,32,32] strides[65536,1,2048,64]\ninput s: f32[64]\n"
         "output y = batch_norm(x, s, s) strides[65536,1,2048,64]"),
        ("input x: f16[512,2176]\ninput s: f32[2176]\n"
         "output y = batch_norm(x, s, s)"),
        "input x: bf16[256,256]\noutput y = matmul(x, x)"}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(Parse(text), ByRule()));
    for (CUcontext current : {context, CUcontext{}}) {
      std::thread([&] {
        ASSERT_DRIVER(cuCtxSetCurrent, current);
        EXPECT_OK(
            CheckAgainstReference(executable, **executor_->WrapStream(native)));
        EXPECT_EQ(CurrentContext(), current);
      }).join();
    }
  }
  ASSERT_DRIVER(cuStreamDestroy_v2, native);
  ASSERT_DRIVER(cuGreenCtxDestroy, green);
}

}  // namespace
}  // namespace sednn::gpu
