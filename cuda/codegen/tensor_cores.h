#pragma once

#include <string_view>

namespace sednn::gpu {

// One function per instruction, for sm_80 and later. A whole warp calls each.
// The PTX manual gives the layouts, under "matrix fragments for mma".
inline constexpr std::string_view kTensorCores = R"cuda(
// Loads four 8 x 8 matrices of 16-bit elements. Lane l gives row l % 8 of matrix l / 8.
template <bool Transposed> DEVICE void LoadMatrices(unsigned (&x)[4], const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address) : "memory");
  }
}

// Each does c += a b for 16 x 8 results.
#define MMA(name, form)                                                                   \
  DEVICE void name(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {     \
    asm volatile("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                  \
  }
MMA(MmaF16, "m16n8k16.row.col.f32.f16.f16.f32")
MMA(MmaBf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(MmaTf32, "m16n8k8.row.col.f32.tf32.tf32.f32")

// For 8 x 8 results, and a depth of 4.
DEVICE void MmaF64(double& c0, double& c1, double a, double b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(c0), "+d"(c1) : "d"(a), "d"(b));
}
)cuda";

// Products of a warp's 16 rows with a tile in shared memory, for `Element`s of
// f16, bf16, f32 or f64. A result x[n][e] lies in row lane / 4 + e / 2 * 8 and
// column 8 n + lane % 4 * 2 + e % 2.
inline constexpr std::string_view kWarpProducts = R"cuda(
#define UNROLL _Pragma("unroll")

DEVICE void Mma(f16, f32 (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MmaF16(c, a, b0, b1); }
DEVICE void Mma(bf16, f32 (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MmaBf16(c, a, b0, b1); }

// Tensor cores read the upper 19 bits of an f32. This is what they leave.
DEVICE unsigned Rest(f32 x) { return __float_as_uint(x - __uint_as_float(__float_as_uint(x) & 0xFFFFE000)); }

// c += a b, in steps of depth 8. `a(step, i)` and `b(step, n, i)` give a lane's
// elements. Three TF32 products give f32's precision. Tensor cores round toward
// zero, so the running sum stays out of them.
template <int Steps, int Unroll, int N, class A, class B> DEVICE void AddProducts(f32 (&c)[N][4], A a, B b) {
  f32 whole[N][4] = {}, rest[N][4] = {};
#pragma unroll(Unroll)
  for (int k = 0; k < Steps; ++k) {
    unsigned high[4], low[4];
    UNROLL for (int i = 0; i < 4; ++i) high[i] = __float_as_uint(a(k, i)), low[i] = Rest(a(k, i));
    UNROLL for (int n = 0; n < N; ++n) {
      const f32 b0 = b(k, n, 0), b1 = b(k, n, 1);
      MmaTf32(rest[n], low, __float_as_uint(b0), __float_as_uint(b1));
      MmaTf32(whole[n], high, __float_as_uint(b0), __float_as_uint(b1));
      MmaTf32(rest[n], high, Rest(b0), Rest(b1));
    }
  }
  // The rest of an infinity is NaN.
  UNROLL for (int n = 0; n < N; ++n) UNROLL for (int e = 0; e < 4; ++e) {
    c[n][e] += fabs(whole[n][e]) < 3e38f ? whole[n][e] + rest[n][e] : whole[n][e];
  }
}
template <int Steps, int Unroll, int N, class A, class B> DEVICE void AddProducts(f64 (&c)[N][4], A a, B b) {
#pragma unroll(Unroll)
  for (int k = 0; k < Steps; ++k) {
    UNROLL for (int n = 0; n < N; ++n) UNROLL for (int i = 0; i < 4; ++i) {
      MmaF64(c[n][i % 2 * 2], c[n][i % 2 * 2 + 1], a(k, i), b(k, n, i / 2));
    }
  }
}

// c += a times the transpose of b, over the first `Depth` columns of both.
template <int Depth, class T, int N, class Element, int Pitch>
DEVICE void AddDots(T (&c)[N][4], const Element (*a)[Pitch], const Element (*b)[Pitch]) {
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  if constexpr (sizeof(Element) == 2) {
    UNROLL for (int k = 0; k < Depth; k += 16) {
      unsigned x[4], y[4];
      LoadMatrices<false>(x, &a[lane % 16][k + lane / 16 * 8]);
      UNROLL for (int n = 0; n < N; n += 2) {
        LoadMatrices<false>(y, &b[8 * n + lane % 8 + lane / 16 * 8][k + lane / 8 % 2 * 8]);
        Mma(Element(), c[n], x, y[0], y[1]);
        Mma(Element(), c[n + 1], x, y[2], y[3]);
      }
    }
  } else {
    AddProducts<Depth / 8, 2>(c, [&](int k, int i) { return a[g + i % 2 * 8][8 * k + t + i / 2 * 4]; },
                              [&](int k, int n, int i) { return b[8 * n + g][8 * k + t + i * 4]; });
  }
}

template <class Element> DEVICE unsigned Pair(f32 first, f32 second) {
  Element low, high;
  Set(low, first);
  Set(high, second);
  return low.bits | unsigned(high.bits) << 16;
}

// c += w b, where w is a result of `AddDots`.
template <class T, int N, int K, class Element, int Pitch>
DEVICE void AddWeighted(T (&c)[N][4], const T (&w)[K][4], const Element (*b)[Pitch]) {
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  if constexpr (sizeof(Element) == 2) {
    UNROLL for (int k = 0; k < K; k += 2) {
      const unsigned x[4] = {Pair<Element>(w[k][0], w[k][1]), Pair<Element>(w[k][2], w[k][3]),
                             Pair<Element>(w[k + 1][0], w[k + 1][1]), Pair<Element>(w[k + 1][2], w[k + 1][3])};
      UNROLL for (int n = 0; n < N; n += 2) {
        unsigned y[4];
        LoadMatrices<true>(y, &b[8 * k + lane % 16][8 * n + lane / 16 * 8]);
        Mma(Element(), c[n], x, y[0], y[1]);
        Mma(Element(), c[n + 1], x, y[2], y[3]);
      }
    }
  } else {
    // A lane holds the terms 2 t and 2 t + 1, and gives them as t and t + 4.
    AddProducts<K, K>(c, [&](int k, int i) { return w[k][i % 2 * 2 + i / 2]; },
                      [&](int k, int n, int i) { return b[8 * k + 2 * t + i][8 * n + g]; });
  }
}
)cuda";

}  // namespace sednn::gpu
