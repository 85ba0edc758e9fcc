// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

DEVICE f32 FromHalf(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
DEVICE u16 ToHalf(f32 x) { return __builtin_bit_cast(u16, _Float16(x)); }

DEVICE u16 ToBfloat(f32 x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

DEVICE u32 ToHalves(f32 low, f32 high) {
  return ToHalf(low) | u32(ToHalf(high)) << 16;
}

DEVICE u32 ToBfloats(f32 low, f32 high) {
  return ToBfloat(low) | u32(ToBfloat(high)) << 16;
}

}  // namespace sednn::gpu::device
