// What gives Hopper's warps different roles. A warpgroup is four warps, from a
// multiple of four on. All of this needs sm_90a.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

inline constexpr int kWarpgroup = 128;

// True in one lane of a warp that has converged, the same lane each time.
DEVICE bool ElectOne() {
  u32 elected;
  asm volatile(
      "{.reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one;}"
      : "=r"(elected));
  return elected;
}

// A warpgroup gives registers back to its block, or waits for more.
template <int Count>
DEVICE void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
DEVICE void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Barrier 0 is `__syncthreads`. `Threads` counts those that wait and those that
// only arrive.
template <int Threads>
DEVICE void AwaitNamedBarrier(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

template <int Threads>
DEVICE void ArriveAtNamedBarrier(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

}  // namespace sednn::gpu::device
