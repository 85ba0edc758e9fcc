#include "cuda/device/isa/launch.cuh"
#include "tests/harness/late_copy.h"

namespace sednn {
namespace {

__global__ void __launch_bounds__(LateCopies::kThreads)
    LateCopy(const __grid_constant__ LateCopies a, LateCopies::Phase phase) {
  if (phase == LateCopies::kFill) {
    gpu::device::ReleaseNextKernel();
    for (const int64_t start = clock64(); clock64() - start < 200000;) {
    }
    for (int64_t i = threadIdx.x; i < a.spoiled_bytes; i += blockDim.x)
      a.workspace[i] = -1;
  }
  for (int n = 0; n < a.count; ++n) {
    const auto [given, copy, spare, bytes] = a.inputs[n];
    __syncthreads();
    for (int64_t i = threadIdx.x; i < bytes; i += blockDim.x) {
      if (phase == LateCopies::kPoison) {
        copy[i] = -1;
      } else if (phase == LateCopies::kFill) {
        copy[i] = spare[i] = given[i];
      } else if (copy[i] != spare[i]) {
        given[i] = copy[i];
      }
    }
  }
}

}  // namespace

const void* LateCopyKernel() { return reinterpret_cast<const void*>(LateCopy); }

}  // namespace sednn
