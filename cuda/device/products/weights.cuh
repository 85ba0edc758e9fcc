// Decodes 16 bytes of stored weights into pairs of f16 or bf16, in registers.
// Every stored number is exact in both.
#pragma once

#include "cuda/device/isa/arithmetic.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device::products {

template <class Stored>
inline constexpr int kWeightsOfVector = 128 / kBits<Stored>;

template <class Element>
DEVICE u32 Twice(f32 x) {
  return Pair<Element>(x, x);
}

// These two are pairs already, since a conversion would not be folded.
template <class Element>
inline constexpr u32 kOnes = kIsSame<Element, f16> ? 0x3C003C00 : 0x3F803F80;
inline constexpr u32 kSigns = 0x80008000;

template <class Element>
DEVICE u32 AddPairs(u32 a, u32 b) {
  return MultiplyAddPairs<Element>(a, kOnes<Element>, b);
}

// Pair n of the word. An integer is set into the mantissa of a power of two,
// whose last bit is worth 1, and that power is then subtracted.
template <class Element, class Stored>
DEVICE u32 DecodePair(u32 word, int n) {
  constexpr bool kHalf = kIsSame<Element, f16>;
  constexpr u32 kPowers = kHalf ? 0x64006400 : 0x43004300;
  if constexpr (kIsSame<Stored, Element>) {
    return word;
  } else if constexpr (kIsSame<Stored, i4>) {  // Elements n and n + 4.
    constexpr u32 kZeros = kPowers | 0x00080008;
    return AddPairs<Element>(MaskAndFlip(word >> 4 * n, 0x000F000F, kZeros),
                             kZeros | kSigns);
  } else if constexpr (kIsSame<Stored, i8> || kIsSame<Stored, u8>) {
    constexpr u32 kTopBits = 0x00800080;
    const u32 bytes = PermuteBytes(word, 0, n == 0 ? 0x4140 : 0x4342);
    if constexpr (kHalf) {
      constexpr u32 kZeros = kPowers | (kIsSame<Stored, i8> ? kTopBits : 0);
      return AddPairs<Element>(bytes ^ kZeros, kZeros | kSigns);
    }
    // bf16 has room for 7 bits. The eighth doubles the power.
    const u32 low = MaskAndFlip(bytes, 0x007F007F, kPowers);
    if constexpr (kIsSame<Stored, i8>)
      return AddPairs<Element>(low,
                               MaskAndFlip(bytes, kTopBits, kPowers | kSigns));
    const u32 high = MaskAndFlip(bytes, kTopBits, kPowers | kSigns | kTopBits);
    return AddPairs<Element>(AddPairs<Element>(low, high), kPowers);
  } else if constexpr (kBits<Stored> == 8) {
    const u32 halves = HalvesOf<Stored>(word >> 16 * n);
    return kHalf
               ? halves
               : Pair<Element>(Unpair<f16>(halves, 0), Unpair<f16>(halves, 1));
  } else {
    return Pair<Element>(Widen(Stored{u8(word >> 8 * n)}),
                         Widen(Stored{u8(word >> (8 * n + 4))}));
  }
}

template <class Element, class Stored, int N>
DEVICE void DecodeWeights(const u32 (&words)[4], u32 (&pairs)[N]) {
  UNROLL
  for (int n = 0; n < N; ++n)
    pairs[n] = DecodePair<Element, Stored>(words[n / (N / 4)], n % (N / 4));
}

// The other operand's elements, paired as those weights are.
template <class Stored, class Element, int Count, int N>
DEVICE void PairLikeWeights(const Vector<Element, Count>& x, u32 (&pairs)[N]) {
  const auto words = reinterpret_cast<const Words<Element, Count>&>(x);
  UNROLL
  for (int n = 0; n < N; ++n) {
    const int first = n / 4 * 4 + n % 4 / 2;
    pairs[n] = !kIsSame<Stored, i4>
                   ? words.lanes[n]
                   : PermuteBytes(words.lanes[first], words.lanes[first + 2],
                                  n % 2 == 0 ? 0x5410 : 0x7632);
  }
}

// Each weight times `scale`, plus `offset`. If those two are `Exact` in the
// weights' type, a pair takes one instruction.
template <class Element, bool Exact, int N>
DEVICE void ScaleWeights(u32 (&pairs)[N], f32 scale, f32 offset) {
  UNROLL
  for (int n = 0; n < N; ++n) {
    pairs[n] =
        Exact ? MultiplyAddPairs<Element>(pairs[n], Twice<Element>(scale),
                                          Twice<Element>(offset))
              : Pair<Element>(Unpair<Element>(pairs[n], 0) * scale + offset,
                              Unpair<Element>(pairs[n], 1) * scale + offset);
  }
}

}  // namespace sednn::gpu::device::products
