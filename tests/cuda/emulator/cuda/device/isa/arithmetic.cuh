// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/convert.cuh"

namespace sednn::gpu::device {

DEVICE f32 ApproximateInverse(f32 x) { return 1 / x; }
DEVICE f32 ApproximateExp2(f32 x) { return __builtin_exp2f(x); }
DEVICE f32 MaxOrNan(f32 a, f32 b) { return a > b || a != a ? a : b; }

DEVICE u32 MaskAndFlip(u32 x, u32 mask, u32 flips) { return x & mask ^ flips; }

DEVICE u32 PermuteBytes(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const u8 byte = (u64{b} << 32 | a) >> 8 * (selector & 7);
    result |= u32(selector & 8 ? u8(i8(byte) >> 7) : byte) << 8 * i;
  }
  return result;
}

template <class Element>
DEVICE u32 MultiplyAddPairs(u32 a, u32 b, u32 c) {
  const auto half = [&](int which) {
    return Unpair<Element>(a, which) * Unpair<Element>(b, which) +
           Unpair<Element>(c, which);
  };
  return Pair<Element>(half(0), half(1));
}

}  // namespace sednn::gpu::device
