// Products of a warp's 16 rows with a tile in shared memory, on tensor cores,
// for `Element`s of f16, bf16, f32 or f64.
//
// A lane holds results as x[n][e], which lies in row lane / 4 + e / 2 * 8 and
// column 8 n + lane % 4 * 2 + e % 2.
#pragma once

#include "cuda/device/convert.cuh"
#include "cuda/device/isa/memory.cuh"
#include "cuda/device/isa/mma.cuh"

namespace sednn::gpu::device {

#define FOR_EACH_ELEMENT(x, n, e)                           \
  UNROLL                                                    \
  for (int n = 0; n < sizeof(x) / sizeof(x[0]); ++n) UNROLL \
  for (int e = 0; e < 4; ++e)

// Tensor cores read the upper 19 bits of an f32. This is what they leave.
DEVICE u32 Tf32Rest(f32 x) {
  return __float_as_uint(x - __uint_as_float(__float_as_uint(x) & 0xFFFFE000));
}

// c += a b, in steps of depth 8. `a(step, i)` and `b(step, n, i)` give a lane's
// elements. Three TF32 products give f32's precision. Tensor cores round toward
// zero, so the running sum stays out of them.
template <int Steps, int Unroll, int N, class A, class B>
DEVICE void AddProducts(f32 (&c)[N][4], A a, B b) {
  f32 whole[N][4] = {}, rest[N][4] = {};
#pragma unroll(Unroll)
  for (int k = 0; k < Steps; ++k) {
    u32 high[4], low[4];
    UNROLL
    for (int i = 0; i < 4; ++i)
      high[i] = __float_as_uint(a(k, i)), low[i] = Tf32Rest(a(k, i));
    UNROLL
    for (int n = 0; n < N; ++n) {
      const f32 b0 = b(k, n, 0), b1 = b(k, n, 1);
      Mma<f32>(rest[n], low, __float_as_uint(b0), __float_as_uint(b1));
      Mma<f32>(whole[n], high, __float_as_uint(b0), __float_as_uint(b1));
      Mma<f32>(rest[n], high, Tf32Rest(b0), Tf32Rest(b1));
    }
  }
  // The rest of an infinity is NaN.
  FOR_EACH_ELEMENT(c, n, e) {
    c[n][e] +=
        fabs(whole[n][e]) < 3e38f ? whole[n][e] + rest[n][e] : whole[n][e];
  }
}

template <int Steps, int Unroll, int N, class A, class B>
DEVICE void AddProducts(f64 (&c)[N][4], A a, B b) {
#pragma unroll(Unroll)
  for (int k = 0; k < Steps; ++k) {
    FOR_EACH_ELEMENT(c, n, i)
      MmaF64(c[n][i % 2 * 2], c[n][i % 2 * 2 + 1], a(k, i), b(k, n, i / 2));
  }
}

// c += a times the transpose of b, over the first `Depth` columns of both.
template <int Depth, class T, int N, class Element, int Pitch>
DEVICE void AddDots(T (&c)[N][4], const Element (*a)[Pitch],
                    const Element (*b)[Pitch]) {
  const int lane = threadIdx.x % kWarp, g = lane / 4, t = lane % 4;
  if constexpr (sizeof(Element) == 2) {
    UNROLL
    for (int k = 0; k < Depth; k += 16) {
      u32 x[4], y[4];
      LoadMatrices<false>(x, SharedAddress(&a[lane % 16][k + lane / 16 * 8]));
      UNROLL
      for (int n = 0; n < N; n += 2) {
        const Element* const row = b[8 * n + lane % 8 + lane / 16 * 8];
        LoadMatrices<false>(y, SharedAddress(row + k + lane / 8 % 2 * 8));
        Mma<Element>(c[n], x, y[0], y[1]);
        Mma<Element>(c[n + 1], x, y[2], y[3]);
      }
    }
  } else {
    AddProducts<Depth / 8, 2>(
        c,
        [&](int k, int i) { return a[g + i % 2 * 8][8 * k + t + i / 2 * 4]; },
        [&](int k, int n, int i) { return b[8 * n + g][8 * k + t + i * 4]; });
  }
}

// c += w b, where w is a result of `AddDots`.
template <class T, int N, int K, class Element, int Pitch>
DEVICE void AddWeighted(T (&c)[N][4], const T (&w)[K][4],
                        const Element (*b)[Pitch]) {
  const int lane = threadIdx.x % kWarp, g = lane / 4, t = lane % 4;
  if constexpr (sizeof(Element) == 2) {
    UNROLL
    for (int k = 0; k < K; k += 2) {
      const u32 x[4] = {Pair<Element>(w[k][0], w[k][1]),
                        Pair<Element>(w[k][2], w[k][3]),
                        Pair<Element>(w[k + 1][0], w[k + 1][1]),
                        Pair<Element>(w[k + 1][2], w[k + 1][3])};
      UNROLL
      for (int n = 0; n < N; n += 2) {
        u32 y[4];
        LoadMatrices<true>(
            y, SharedAddress(&b[8 * k + lane % 16][8 * n + lane / 16 * 8]));
        Mma<Element>(c[n], x, y[0], y[1]);
        Mma<Element>(c[n + 1], x, y[2], y[3]);
      }
    }
  } else {
    // A lane holds the terms 2 t and 2 t + 1, and gives them as t and t + 4.
    AddProducts<K, K>(
        c, [&](int k, int i) { return w[k][i % 2 * 2 + i / 2]; },
        [&](int k, int n, int i) { return b[8 * k + 2 * t + i][8 * n + g]; });
  }
}

}  // namespace sednn::gpu::device
