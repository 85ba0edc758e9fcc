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

// a b + c, for two elements of f16 or bf16 in each.
template <class Element>
DEVICE u32 MultiplyAddPairs(u32 a, u32 b, u32 c) {
  if constexpr (kIsSame<Element, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// (x & mask) ^ flips, which the compiler would make two instructions.
DEVICE u32 MaskAndFlip(u32 x, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(flips));
  return x;
}

}  // namespace sednn::gpu::device
