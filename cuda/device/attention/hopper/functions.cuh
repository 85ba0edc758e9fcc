// Forms of the functions that a score_mod may call, which hide the library's.
// They are as accurate as 16-bit weights need, and have no slow path.
#pragma once

#include "cuda/device/isa/arithmetic.cuh"

namespace sednn::gpu::device {

DEVICE f32 tanh(f32 x) { return ApproximateTanh(x); }

// Into [-pi, pi], where the hardware's sine and cosine are good to 21 bits.
DEVICE f32 WithoutWholeTurns(f32 x) {
  const f32 turns = rintf(x * 0.159154943f);
  return fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, x));
}

DEVICE f32 sin(f32 x) { return __sinf(WithoutWholeTurns(x)); }
DEVICE f32 cos(f32 x) { return __cosf(WithoutWholeTurns(x)); }
DEVICE f32 tan(f32 x) { return sin(x) / cos(x); }

}  // namespace sednn::gpu::device
