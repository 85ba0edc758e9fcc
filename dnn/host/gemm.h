#pragma once

#include <cstdint>

namespace sednn::host {

// Contiguous along its rows or its columns.
template <typename T>
struct Matrix {
  const T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  Matrix Transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

// Each computes the row-major c = a b on one thread, for float or
// double.
namespace sse2 {
template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c, int64_t row_stride);
}
namespace avx2 {
template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c, int64_t row_stride);
}
namespace avx512 {
template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c, int64_t row_stride);
}

// Uses the widest of them that this CPU runs.
template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c, int64_t row_stride) {
  if (__builtin_cpu_supports("avx512dq"))
    return avx512::Gemm(a, b, c, row_stride);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return avx2::Gemm(a, b, c, row_stride);
  }
  sse2::Gemm(a, b, c, row_stride);
}

// For a dense c.
template <typename T>
void Gemm(const Matrix<T>& a, const Matrix<T>& b, T* c) {
  Gemm(a, b, c, b.columns);
}

// Eigen's first blocked product reads the sizes of the CPU's caches under a
// lock. That must not be on a stream, for which a fork does not wait.
inline void PrepareGemm() {
  constexpr int kSide = 32;
  const float zeros[kSide * kSide] = {};
  float product[kSide * kSide];
  const Matrix<float> square = {zeros, kSide, kSide, kSide, 1};
  Gemm(square, square, product);
}

}  // namespace sednn::host
