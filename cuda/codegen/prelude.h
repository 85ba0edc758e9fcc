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
struct f8e4m3 { unsigned char bits; };
struct f8e5m2 { unsigned char bits; };
struct f8e8m0 { unsigned char bits; };

// In memory these share a byte; alone, each lies in the low bits.
struct f4e2m1 { unsigned char bits; };
struct i4 { unsigned char bits; };
struct b1 { unsigned char bits; };
template <class S> constexpr int kBits = 8 * sizeof(S);
template <> constexpr int kBits<f4e2m1> = 4;
template <> constexpr int kBits<i4> = 4;
template <> constexpr int kBits<b1> = 1;

#define EACH_LANE _Pragma("unroll") for (int l = 0; l < kLanes; ++l)
#define DEVICE __device__ __forceinline__

// The magnitude of a minifloat with `M` bits of mantissa, and back.
template <int M, int Bias> DEVICE f32 Decode(unsigned code) {
  return __uint_as_float(code << (23 - M)) * __uint_as_float((254 - Bias) << 23);
}
template <int M, int Bias> DEVICE unsigned Encode(f32 x, f32 largest) {
  x = fabs(x) < largest ? fabs(x) : largest;
  // Adding this rounds x to a whole number of steps, in the low bits.
  const int exponent = max(i64(__float_as_uint(x) >> 23), i64(128 - Bias));
  const unsigned steps = __float_as_uint(x + __uint_as_float((exponent + 23 - M) << 23));
  return ((exponent - 128 + Bias) << M) + (steps & 0xFF);
}
DEVICE f32 Signed(f32 x, bool negative) { return negative ? -x : x; }
DEVICE unsigned SignOf(f32 x) { return __float_as_uint(x) >> 31; }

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
DEVICE i64 Widen(b1 x) { return x.bits & 1; }
DEVICE i64 Widen(i4 x) { return i8(x.bits << 4) >> 4; }
DEVICE f32 Widen(f8e5m2 x) { return Widen(f16{(unsigned short)(x.bits << 8)}); }
DEVICE f32 Widen(f8e4m3 x) {
  const unsigned code = x.bits & 0x7F;
  return code == 0x7F ? __uint_as_float(~0u) : Signed(Decode<3, 7>(code), x.bits >> 7);
}
DEVICE f32 Widen(f4e2m1 x) { return Signed(Decode<1, 1>(x.bits & 7), x.bits & 8); }
DEVICE f32 Widen(f8e8m0 x) {
  return __uint_as_float(x.bits << 23 | (x.bits == 0 || x.bits == 0xFF) << 22);
}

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
template <class T> DEVICE void Set(b1& y, T x) { y.bits = x != 0; }
template <class T> DEVICE void Set(i4& y, T x) { y.bits = Clamp(Nearest(x), -8, 7) & 0xF; }
template <class T> DEVICE void Set(f8e4m3& y, T x) {
  y.bits = x != x ? 0xFF : SignOf(x) << 7 | Encode<3, 7>(x, 448);
}
template <class T> DEVICE void Set(f8e5m2& y, T x) {
  y.bits = x != x ? 0xFF : SignOf(x) << 7 | (x * 0 == 0 ? Encode<2, 15>(x, 57344) : 0x7C);
}
template <class T> DEVICE void Set(f4e2m1& y, T x) {
  y.bits = x != x ? 0 : SignOf(x) << 3 | Encode<1, 1>(x, 6);
}
template <class T> DEVICE void Set(f8e8m0& y, T x) {
  const unsigned bits = __float_as_uint(fabs(f32(x)));
  y.bits = x != x ? 0xFF : bits < 0x600000 ? 0 : min(i64((bits + 0x400000) >> 23), 254ll);
}
template <class S, class T> DEVICE auto Round(T x) {
  S y;
  Set(y, x);
  return Widen(y);
}

// The helpers of dnn/ops/formula.h. In f32 they are good to a few ulps of 1.
DEVICE f64 Inverse(f64 x) { return 1 / x; }
DEVICE f64 NormalPdf(f64 x) { return exp(-x * x / 2) * 0.3989422804014327; }
DEVICE f64 NormalCdf(f64 x) { return (1 + erf(x * 0.7071067811865476)) / 2; }
DEVICE f32 Inverse(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 NormalPdf(f32 x) {
  x = x * x * -0.72134752f - 1.32574806f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Abramowitz and Stegun, 26.2.17.
DEVICE f32 NormalCdf(f32 x) {
  const f32 t = Inverse(1 + 0.2316419f * fabs(x));
  const f32 tail = NormalPdf(x) * t *
      (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  return x > 0 ? 1 - tail : tail;
}

// How much of [start, start + length) lies in [0, size).
DEVICE Int Overlap(Int start, Int length, Int size) {
  return (start + length < size ? start + length : size) - (start > 0 ? start : 0);
}

// One element of a tensor.
template <class S> DEVICE auto Get(const S* from, Int i) {
  if constexpr (kBits<S> >= 8) {
    return Widen(from[i]);
  } else {
    constexpr int kShare = 8 / kBits<S>;
    return Widen(S{u8(from[i / kShare].bits >> i % kShare * kBits<S>)});
  }
}
template <class S, class T> DEVICE void Put(S* to, Int i, T x) {
  if constexpr (kBits<S> >= 8) {
    Set(to[i], x);
  } else {  // Other threads write the rest of the byte.
    S y;
    Set(y, x);
    const U bit = U(to) % 4 * 8 + U(i) * kBits<S>;
    unsigned* const word = reinterpret_cast<unsigned*>(U(to) / 4 * 4) + bit / 32;
    atomicAnd(word, ~(((1u << kBits<S>) - 1) << bit % 32));
    atomicOr(word, unsigned(y.bits) << bit % 32);
  }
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

// Stores packed lanes that fill whole bytes, from the element `first` on.
template <class S> DEVICE void StoreBits(S* to, Int first, const Pack<S>& pack) {
  constexpr int kShare = 8 / kBits<S>;
  u8 bytes[kLanes / kShare] = {};
  EACH_LANE bytes[l / kShare] |= pack.lanes[l].bits << l % kShare * kBits<S>;
#pragma unroll
  for (int i = 0; i < kLanes / kShare; ++i) to[first / kShare + i].bits = bytes[i];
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
