// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

template <bool Transposed>
DEVICE void LoadMatrices(u32 (&x)[4], u32 row) {
  struct alignas(16) Row {
    u32 words[4];
  };
  const Row* const rows = emulator::Exchange(
      *reinterpret_cast<const Row*>(emulator::grid.shared + row));
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  for (int m = 0; m < 4; ++m) {
    const auto element = [&](int r) {
      return rows[8 * m + r].words[g / 2] >> g % 2 * 16 & 0xFFFF;
    };
    x[m] = Transposed ? element(2 * t) | element(2 * t + 1) << 16
                      : rows[8 * m + g].words[t];
  }
}

template <class Element>
DEVICE void Mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  const u32 b[] = {b0, b1};
  emulator::Mma(c, a, b, 4 / sizeof(Element), [](u32 bits) -> f32 {
    if (kIsSame<Element, f16>) return __builtin_bit_cast(_Float16, u16(bits));
    return __uint_as_float(kIsSame<Element, bf16> ? bits << 16
                                                  : bits & 0xFFFFE000);
  });
}

DEVICE void MmaF64(f64& c0, f64& c1, f64 a, f64 b) {
  struct Pair {
    f64 a, b;
  };
  const Pair* const lanes = emulator::Exchange(Pair{a, b});
  const int lane = threadIdx.x % kWarp;
  for (int k = 0; k < 4; ++k) {
    c0 += lanes[lane / 4 * 4 + k].a * lanes[lane % 4 * 8 + k].b;
    c1 += lanes[lane / 4 * 4 + k].a * lanes[lane % 4 * 8 + 4 + k].b;
  }
}

}  // namespace sednn::gpu::device
