#include <cstdint>

#include "cuda/device/isa/launch.cuh"
#include "cuda/runtime/stream_kernels.h"

namespace sednn::gpu {
namespace {

using device::Nanoseconds;

__global__ void Delay(const volatile uint64_t* released, uint64_t ticket) {
  constexpr int64_t kTimeout = 20'000'000;
  const int64_t start = Nanoseconds();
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

}  // namespace

const void* DelayKernel() { return reinterpret_cast<const void*>(Delay); }

const void* FillKernel(int width) {
  return width == 2 ? reinterpret_cast<const void*>(Fill<uint16_t>)
                    : reinterpret_cast<const void*>(Fill<uint32_t>);
}

const void* ChooseBranchKernel() {
  return reinterpret_cast<const void*>(ChooseBranch);
}

const void* ChooseByFlagKernel() {
  return reinterpret_cast<const void*>(ChooseByFlag);
}

const void* FenceKernel() { return reinterpret_cast<const void*>(Fence); }

}  // namespace sednn::gpu
