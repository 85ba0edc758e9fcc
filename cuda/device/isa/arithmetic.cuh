// Arithmetic that CUDA C++ has no name for.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// These two are good to 2 ulps, and flush subnormal numbers to 0.
DEVICE f32 ApproximateInverse(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE f32 ApproximateExp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unlike `fmaxf`, it keeps a NaN.
DEVICE f32 MaxOrNan(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Good to 11 bits.
DEVICE f32 ApproximateTanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Each digit of `selector` picks a byte of `a` (0 to 3) or `b` (4 to 7). With 8
// added, it picks eight copies of that byte's top bit.
DEVICE u32 PermuteBytes(u32 a, u32 b, u32 selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
  return a;
}

}  // namespace sednn::gpu::device
