#pragma once

#include <string_view>

namespace sednn::gpu {

// Starts every generated kernel, after `Int`, `UInt` and `kLanes` are defined.
// It includes nothing, because NVRTC has no headers on a user's machine.
inline constexpr std::string_view kPrelude = R"cuda(
using U = unsigned long long;
using f64 = double;
using f32 = float;
using i64 = long long;
using i32 = int;
using i8 = signed char;
using u8 = unsigned char;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct boolean { unsigned char bits; };

#define EACH_LANE _Pragma("unroll") for (int l = 0; l < kLanes; ++l)
#define DEVICE __device__ __forceinline__

// From a stored type to its accumulator type.
template <class S> DEVICE i64 Widen(S x) { return x; }
DEVICE f64 Widen(f64 x) { return x; }
DEVICE f32 Widen(f32 x) { return x; }
DEVICE f32 Widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
DEVICE f32 Widen(f16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
DEVICE i64 Widen(boolean x) { return x.bits != 0; }

// From an accumulator type to a stored one.
DEVICE i64 Nearest(i64 x) { return x; }
DEVICE i64 Nearest(f64 x) { return x != x ? 0 : __double2ll_rn(x); }
DEVICE i64 Nearest(f32 x) { return x != x ? 0 : __float2ll_rn(x); }
DEVICE i64 Clamp(i64 x, i64 low, i64 high) { return min(max(x, low), high); }
template <class T> DEVICE void Set(f64& y, T x) { y = x; }
template <class T> DEVICE void Set(f32& y, T x) { y = x; }
template <class T> DEVICE void Set(f16& y, T x) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(f32(x)));
}
template <class T> DEVICE void Set(bf16& y, T x) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(f32(x)));
}
template <class T> DEVICE void Set(i64& y, T x) { y = Nearest(x); }
template <class T> DEVICE void Set(i32& y, T x) {
  y = Clamp(Nearest(x), -2147483648ll, 2147483647);
}
template <class T> DEVICE void Set(i8& y, T x) { y = Clamp(Nearest(x), -128, 127); }
template <class T> DEVICE void Set(u8& y, T x) { y = Clamp(Nearest(x), 0, 255); }
template <class T> DEVICE void Set(boolean& y, T x) { y.bits = x != 0; }
template <class S, class T> DEVICE auto Round(T x) {
  S y;
  Set(y, x);
  return Widen(y);
}

// All lanes, moved in words of up to 16 bytes.
template <int Bytes> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<1> { using Type = unsigned char; };
template <class S> union Pack {
  using W = typename Word<sizeof(S) * kLanes>::Type;
  static constexpr int kWords = sizeof(S) * kLanes / sizeof(W);
  W words[kWords];
  S lanes[kLanes];
};
template <class S, class T> DEVICE void LoadLanes(T (&x)[kLanes], const S* from) {
  Pack<S> pack;
#pragma unroll
  for (int i = 0; i < pack.kWords; ++i) {
    pack.words[i] = reinterpret_cast<const typename Pack<S>::W*>(from)[i];
  }
  EACH_LANE x[l] = Widen(pack.lanes[l]);
}
template <class S> DEVICE void StoreLanes(S* to, const Pack<S>& pack) {
#pragma unroll
  for (int i = 0; i < pack.kWords; ++i) {
    reinterpret_cast<typename Pack<S>::W*>(to)[i] = pack.words[i];
  }
}

// Combines `x` over a warp, or over a block of `Threads`. All get the result.
template <int Threads, class T, class Combine>
DEVICE T AllReduce(T x, Combine combine) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    x = combine(x, __shfl_xor_sync(~0u, x, step));
  }
  if constexpr (Threads > 32) {
    __shared__ T of_warp[Threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    x = of_warp[0];
#pragma unroll
    for (int i = 1; i < Threads / 32; ++i) x = combine(x, of_warp[i]);
  }
  return x;
}
)cuda";

}  // namespace sednn::gpu
