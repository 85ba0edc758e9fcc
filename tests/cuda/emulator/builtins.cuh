// What CUDA C++ has without a header, for the CPU's compiler.
#pragma once

#include "tests/cuda/emulator/machine.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

#define threadIdx sednn::emulator::thread_index
#define blockIdx sednn::emulator::block_index
#define blockDim sednn::emulator::Index(sednn::emulator::grid.threads)
#define gridDim sednn::emulator::Index(sednn::emulator::grid.blocks)
#define __syncthreads sednn::emulator::SynchronizeBlock

// clang-format off
#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(ceil) UNARY(floor) UNARY(sqrt) UNARY(exp) UNARY(expm1)
UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf)
UNARY(rint) BINARY(fmod) BINARY(pow) BINARY(fmax)

inline long long min(long long a, long long b) { return a < b ? a : b; }
// clang-format on
inline long long max(long long a, long long b) { return a > b ? a : b; }
inline float __expf(float x) { return __builtin_expf(x); }

inline float __uint_as_float(unsigned x) {
  return __builtin_bit_cast(float, x);
}
inline unsigned __float_as_uint(float x) {
  return __builtin_bit_cast(unsigned, x);
}
inline double __longlong_as_double(long long x) {
  return __builtin_bit_cast(double, x);
}
inline long long __double2ll_rn(double x) {
  if (x >= 0x1p63) return __LONG_LONG_MAX__;
  return x <= -0x1p63 ? -__LONG_LONG_MAX__ - 1 : __builtin_llrint(x);
}
inline long long __float2ll_rn(float x) { return __double2ll_rn(x); }

template <class T>
void atomicAdd(T* sum, T x) {
  *sum += x;
}
inline void atomicAnd(unsigned* word, unsigned x) { *word &= x; }
inline void atomicOr(unsigned* word, unsigned x) { *word |= x; }
inline void atomicMax(unsigned* word, unsigned x) {
  *word = x > *word ? x : *word;
}

namespace sednn::emulator {

template <class T>
const T* Exchange(const T& own) {
  return static_cast<const T*>(Exchange(&own, sizeof(T)));
}

// Converts to the type of whichever parameter it is passed for.
struct Argument {
  template <class T>
  operator T() const {
    T value;
    __builtin_memcpy(&value, grid.arguments[position], sizeof(T));
    return value;
  }

  int position;
};

}  // namespace sednn::emulator

template <class T>
T __shfl_xor_sync(unsigned, T x, int mask) {
  return sednn::emulator::Exchange(x)[threadIdx.x % 32 ^ mask];
}
