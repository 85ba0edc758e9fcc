// Tensor cores, from sm_80 on. A whole warp calls each function. The PTX manual
// gives the layouts, under "matrix fragments for mma".
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane l gives
// row l % 8 of matrix l / 8.
template <bool Transposed>
DEVICE void LoadMatrices(u32 (&x)[4], u32 row) {
#define SEDNN_LDMATRIX(form)                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form             \
               ".shared.b16 {%0,%1,%2,%3}, [%4];"               \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) \
               : "r"(row)                                       \
               : "memory")
  if constexpr (Transposed) {
    SEDNN_LDMATRIX(".trans");
  } else {
    SEDNN_LDMATRIX("");
  }
#undef SEDNN_LDMATRIX
}

// The inverse, without transposing. It needs sm_90.
DEVICE void StoreMatrices(u32 row, const u32* x) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(
          x[0]),
      "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(row)
      : "memory");
}

// c += a b, for 16 x 8 results. The depth is 16 for an `Element` of f16 or
// bf16, and 8 for f32, which is read as TF32.
template <class Element>
DEVICE void Mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define SEDNN_MMA(form)                                        \
  asm("mma.sync.aligned." form                                 \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsSame<Element, f16>) {
    SEDNN_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kIsSame<Element, bf16>) {
    SEDNN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    SEDNN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
#undef SEDNN_MMA
}

// For 8 x 8 results, and a depth of 4.
DEVICE void MmaF64(f64& c0, f64& c1, f64 a, f64 b) {
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
      " {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(c0), "+d"(c1)
      : "d"(a), "d"(b));
}

}  // namespace sednn::gpu::device
