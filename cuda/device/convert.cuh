// Between the types that are stored and the three that are computed in: f32,
// f64 and i64.
#pragma once

#include "cuda/device/isa/convert.cuh"

namespace sednn::gpu::device {

// The magnitude of a minifloat with `M` bits of mantissa, and back.
template <int M, int Bias>
DEVICE f32 Decode(u32 code) {
  return __uint_as_float(code << (23 - M)) *
         __uint_as_float((254 - Bias) << 23);
}

template <int M, int Bias>
DEVICE u32 Encode(f32 x, f32 largest) {
  x = fabs(x) < largest ? fabs(x) : largest;
  // Adding this rounds x to a whole number of steps, in the low bits.
  const int exponent = max(i64(__float_as_uint(x) >> 23), i64(128 - Bias));
  const u32 steps =
      __float_as_uint(x + __uint_as_float((exponent + 23 - M) << 23));
  return ((exponent - 128 + Bias) << M) + (steps & 0xFF);
}

DEVICE f32 Signed(f32 x, bool negative) { return negative ? -x : x; }
DEVICE u32 SignOf(f32 x) { return __float_as_uint(x) >> 31; }

// From a stored type to the one that it is computed in.
template <class S>
DEVICE auto Widen(S x) {
  if constexpr (kIsSame<S, f64> || kIsSame<S, f32>) {
    return x;
  } else if constexpr (kIsSame<S, f16>) {
    return FromHalf(x.bits);
  } else if constexpr (kIsSame<S, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (kIsSame<S, f8e5m2>) {
    return FromHalf(x.bits << 8);
  } else if constexpr (kIsSame<S, f8e4m3>) {
    const u32 code = x.bits & 0x7F;
    return code == 0x7F ? NotANumber()
                        : Signed(Decode<3, 7>(code), x.bits >> 7);
  } else if constexpr (kIsSame<S, f4e2m1>) {
    return Signed(Decode<1, 1>(x.bits & 7), x.bits & 8);
  } else if constexpr (kIsSame<S, f8e8m0>) {
    return __uint_as_float(x.bits << 23 | (x.bits == 0 || x.bits == 0xFF)
                                              << 22);
  } else if constexpr (kIsSame<S, boolean>) {
    return i64(x.bits != 0);
  } else if constexpr (kIsSame<S, b1>) {
    return i64(x.bits & 1);
  } else if constexpr (kIsSame<S, i4>) {
    return i64(i8(x.bits << 4) >> 4);
  } else {
    return i64(x);
  }
}

DEVICE i64 Nearest(i64 x) { return x; }
DEVICE i64 Nearest(f64 x) { return x != x ? 0 : __double2ll_rn(x); }
DEVICE i64 Nearest(f32 x) { return x != x ? 0 : __float2ll_rn(x); }
DEVICE i64 Clamp(i64 x, i64 low, i64 high) { return min(max(x, low), high); }

// To a stored type. Integers and minifloats saturate.
template <class S, class T>
DEVICE S Narrow(T x) {
  if constexpr (kIsSame<S, f64> || kIsSame<S, f32>) {
    return x;
  } else if constexpr (kIsSame<S, f16>) {
    return {ToHalf(x)};
  } else if constexpr (kIsSame<S, bf16>) {
    return {ToBfloat(x)};
  } else if constexpr (kIsSame<S, f8e4m3>) {
    return {u8(x != x ? 0xFF : SignOf(x) << 7 | Encode<3, 7>(x, 448))};
  } else if constexpr (kIsSame<S, f8e5m2>) {  // It has infinities.
    const u32 code = x * 0 == 0 ? Encode<2, 15>(x, 57344) : 0x7C;
    return {u8(x != x ? 0xFF : SignOf(x) << 7 | code)};
  } else if constexpr (kIsSame<S, f4e2m1>) {
    return {u8(x != x ? 0 : SignOf(x) << 3 | Encode<1, 1>(x, 6))};
  } else if constexpr (kIsSame<S, f8e8m0>) {
    const u32 bits = __float_as_uint(fabs(f32(x)));
    const i64 exponent = min(i64((bits + 0x400000) >> 23), i64(254));
    return {u8(x != x ? 0xFF : bits < 0x600000 ? 0 : exponent)};
  } else if constexpr (kIsSame<S, boolean> || kIsSame<S, b1>) {
    return {x != 0};
  } else if constexpr (kIsSame<S, i4>) {
    return {u8(Clamp(Nearest(x), -8, 7) & 0xF)};
  } else if constexpr (kIsSame<S, u8>) {
    return Clamp(Nearest(x), 0, 255);
  } else if constexpr (kIsSame<S, i64>) {
    return Nearest(x);
  } else {
    constexpr i64 kEnd = i64(1) << (kBits<S> - 1);
    return Clamp(Nearest(x), -kEnd, kEnd - 1);
  }
}

template <class S, class T>
DEVICE void Set(S& y, T x) {
  y = Narrow<S>(x);
}

// The nearest number that `S` holds.
template <class S, class T>
DEVICE auto Round(T x) {
  return Widen(Narrow<S>(x));
}

// Whether `Pair` takes `S`.
template <class S>
inline constexpr bool kHasPairs = kIsSame<S, f16> || kIsSame<S, bf16> ||
                                  kIsSame<S, f8e4m3> || kIsSame<S, f8e5m2>;

// The bits of two neighbours in memory, by one instruction where there is one.
template <class S>
DEVICE auto Pair(f32 low, f32 high) {
  if constexpr (kIsSame<S, f16>) {
    return ToHalves(low, high);
  } else if constexpr (kIsSame<S, bf16>) {
    return ToBfloats(low, high);
#ifdef SEDNN_FP8_INSTRUCTIONS
  } else if constexpr (kIsSame<S, f8e4m3>) {
    return ToE4m3s(low, high);
  } else if constexpr (kIsSame<S, f8e5m2>) {
    // An infinity's code follows that of the largest number.
    return u16(ToE5m2s(low, high) + (fabs(low) == -MinusInfinity()) +
               ((fabs(high) == -MinusInfinity()) << 8));
#endif
  } else {
    return u16(Narrow<S>(low).bits | Narrow<S>(high).bits << 8);
  }
}

// One of the two 16-bit elements that `Pair` has put together.
template <class Element>
DEVICE f32 Unpair(u32 pair, int which) {
  if constexpr (kIsSame<Element, bf16>)
    return __uint_as_float(which ? pair & 0xFFFF0000 : pair << 16);
  return Widen(Element{u16(pair >> 16 * which)});
}

// A pair of FP8 numbers as a pair of f16, which is exact.
template <class S>
DEVICE u32 HalvesOf(u16 pair) {
#ifdef SEDNN_FP8_INSTRUCTIONS
  return kIsSame<S, f8e4m3> ? E4m3sToHalves(pair) : E5m2sToHalves(pair);
#else
  return ToHalves(Widen(S{u8(pair)}), Widen(S{u8(pair >> 8)}));
#endif
}

}  // namespace sednn::gpu::device
