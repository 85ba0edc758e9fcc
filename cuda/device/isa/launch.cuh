// Dependent launch, which needs sm_90 and does nothing before, and the clock.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// A kernel that was launched to overlap the one before waits here for its end.
DEVICE void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  // The compiler moves loads of read-only memory above that, but not above an
  // exit. No grid has a depth.
  if (gridDim.z > 1) asm volatile("exit;");
#endif
}

// Once all blocks have called this or ended, such a kernel may start.
DEVICE void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE i64 Nanoseconds() {
  i64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace sednn::gpu::device
