#include "cuda/runtime/stream_kernels.h"

namespace sednn::gpu {
namespace {

__device__ uint64_t Nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void Delay(const volatile uint64_t* released, uint64_t ticket) {
  constexpr uint64_t kTimeout = 20'000'000;
  const uint64_t start = Nanoseconds();
  while (*released < ticket && Nanoseconds() - start < kTimeout) {
  }
}

__global__ void Fence() {}

__global__ void ChooseBranch(cudaGraphConditionalHandle node,
                             const int32_t* index, int count) {
  cudaGraphSetConditional(node,
                          *index >= 0 && *index < count ? *index : count - 1);
}

__global__ void ChooseByFlag(cudaGraphConditionalHandle node,
                             const uint8_t* flag, int if_set, int otherwise) {
  cudaGraphSetConditional(node, *flag != 0 ? if_set : otherwise);
}

template <typename T>
__global__ void Fill(T* to, T pattern, uint64_t count) {
  const uint64_t step = uint64_t{gridDim.x} * blockDim.x;
  for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += step) {
    to[i] = pattern;
  }
}

// Unlike <<<>>>, this returns the launch's own error.
template <typename... Args>
cudaError_t Launch(void (*kernel)(Args...), unsigned blocks, unsigned threads,
                   cudaStream_t stream, Args... args) {
  void* pointers[] = {&args...};
  return cudaLaunchKernel(kernel, blocks, threads, pointers, 0, stream);
}

}  // namespace

cudaError_t LaunchDelay(cudaStream_t stream, const volatile uint64_t* released,
                        uint64_t ticket) {
  return Launch(Delay, 1, 1, stream, released, ticket);
}

cudaError_t LaunchChooseBranch(cudaStream_t stream,
                               cudaGraphConditionalHandle node,
                               const int32_t* index, int count) {
  return Launch(ChooseBranch, 1, 1, stream, node, index, count);
}

cudaError_t LaunchChooseByFlag(cudaStream_t stream,
                               cudaGraphConditionalHandle node,
                               const uint8_t* flag, int if_set, int otherwise) {
  return Launch(ChooseByFlag, 1, 1, stream, node, flag, if_set, otherwise);
}

cudaError_t LaunchFence(cudaStream_t stream) {
  return cudaLaunchKernel(Fence, 1, 1, nullptr, 0, stream);
}

cudaError_t LoadFence() {
  cudaFuncAttributes attributes = {};
  return cudaFuncGetAttributes(&attributes, Fence);
}

cudaError_t LaunchFill(cudaStream_t stream, void* to, uint32_t pattern,
                       int width, uint64_t count) {
  constexpr unsigned kThreads = 256;
  constexpr uint64_t kMaxBlocks = 4096;
  const uint64_t needed = (count + kThreads - 1) / kThreads;
  const unsigned blocks = needed < kMaxBlocks ? needed : kMaxBlocks;
  if (width == 2) {
    return Launch(Fill<uint16_t>, blocks, kThreads, stream,
                  static_cast<uint16_t*>(to), static_cast<uint16_t>(pattern),
                  count);
  }
  return Launch(Fill<uint32_t>, blocks, kThreads, stream,
                static_cast<uint32_t*>(to), pattern, count);
}

}  // namespace sednn::gpu
