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

// An f32 as two TF32s. Only `whole` holds an infinity, which times the other
// operand's remainder could give NaN.
struct Split {
  DEVICE Split(f32 x) {
    const bool finite = fabs(x) < 3e38f;
    high = finite ? __float_as_uint(x) + 0x1000 & 0xFFFFE000 : 0;
    low = finite ? __float_as_uint(x - __uint_as_float(high)) : 0;
    whole = finite ? high : __float_as_uint(x);
  }
  unsigned whole, high, low;
};

// For a depth of 8. Three TF32 products give f32's precision. Tensor cores round
// toward zero, so the running sum stays out of them.
DEVICE void Mma8(f32 (&c)[4], f32 x0, f32 x1, f32 x2, f32 x3, f32 y0, f32 y1) {
  const Split a0 = x0, a1 = x1, a2 = x2, a3 = x3, b0 = y0, b1 = y1;
  f32 sum[4] = {};
  MmaTf32(sum, {a0.low, a1.low, a2.low, a3.low}, b0.high, b1.high);
  MmaTf32(sum, {a0.high, a1.high, a2.high, a3.high}, b0.low, b1.low);
  MmaTf32(sum, {a0.whole, a1.whole, a2.whole, a3.whole}, b0.whole, b1.whole);
  UNROLL for (int e = 0; e < 4; ++e) c[e] += sum[e];
}
DEVICE void Mma8(f64 (&c)[4], f64 a0, f64 a1, f64 a2, f64 a3, f64 b0, f64 b1) {
  MmaF64(c[0], c[1], a0, b0);
  MmaF64(c[2], c[3], a1, b0);
  MmaF64(c[0], c[1], a2, b1);
  MmaF64(c[2], c[3], a3, b1);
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
#pragma unroll 2
    for (int k = t; k < Depth + t; k += 8) {
      const T a0 = a[g][k], a1 = a[g + 8][k], a2 = a[g][k + 4], a3 = a[g + 8][k + 4];
      UNROLL for (int n = 0; n < N; ++n) Mma8(c[n], a0, a1, a2, a3, b[8 * n + g][k], b[8 * n + g][k + 4]);
    }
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
    UNROLL for (int k = 0; k < K; ++k) {
      UNROLL for (int n = 0; n < N; ++n) {
        Mma8(c[n], w[k][0], w[k][2], w[k][1], w[k][3], b[8 * k + 2 * t][8 * n + g], b[8 * k + 2 * t + 1][8 * n + g]);
      }
    }
  }
}
)cuda";

}  // namespace sednn::gpu
