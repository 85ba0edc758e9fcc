// Loads and stores of one element, and of vectors of neighbouring ones.
#pragma once

#include "cuda/device/convert.cuh"
#include "cuda/device/isa/memory.cuh"

namespace sednn::gpu::device {

template <class S, class Int>
DEVICE auto Get(const S* from, Int i) {
  if constexpr (kBits<S> >= 8) {
    return Widen(from[i]);
  } else {
    constexpr int kPerByte = 8 / kBits<S>;
    return Widen(S{u8(from[i / kPerByte].bits >> i % kPerByte * kBits<S>)});
  }
}

template <class S, class Int, class T>
DEVICE void Put(S* to, Int i, T x) {
  if constexpr (kBits<S> >= 8) {
    Set(to[i], x);
  } else {  // Other threads write the rest of the byte.
    const u64 bit = u64(to) % 4 * 8 + u64(i) * kBits<S>;
    u32* const word = reinterpret_cast<u32*>(u64(to) / 4 * 4) + bit / 32;
    atomicAnd(word, ~(((1U << kBits<S>)-1) << bit % 32));
    atomicOr(word, u32(Narrow<S>(x).bits) << bit % 32);
  }
}

// The elements in the widest access, which moves 16 bytes.
template <class S>
inline constexpr int kWidest = 16 / sizeof(S);

template <class S, int N = kWidest<S>>
struct alignas(N < kWidest<S> ? N * sizeof(S) : 16) Vector {
  S lanes[N];
};

template <int Bytes>
struct WordsOf {
  using Type = Vector<u32, Bytes / 4>;
};
template <>
struct WordsOf<2> {
  using Type = Vector<u16, 1>;
};

// The same bytes as integers, which the compiler moves whole.
template <class S, int N>
using Words = typename WordsOf<N * sizeof(S)>::Type;

template <class S, int N, class T>
DEVICE void Unpack(const Vector<S, N>& from, T (&x)[N]) {
  const auto words = reinterpret_cast<const Words<S, N>&>(from);
  UNROLL
  for (int l = 0; l < N; ++l) {
    if constexpr (kIsSame<S, bf16>) {  // In one instruction each.
      x[l] = Unpair<S>(words.lanes[l / 2], l % 2);
    } else if constexpr (kIsSame<S, f8e4m3>) {
      const u32 pair = HalvesOf<S>(words.lanes[l / 4] >> l / 2 % 2 * 16);
      x[l] = FromHalf(pair >> l % 2 * 16);
    } else {
      x[l] = Widen(reinterpret_cast<const Vector<S, N>&>(words).lanes[l]);
    }
  }
}

template <class S, class T, int N>
DEVICE Vector<S, N> Pack(const T (&x)[N]) {
  Vector<S, N> vector;
  if constexpr (kHasPairs<S> && N > 1) {
    auto* const pairs = reinterpret_cast<decltype(Pair<S>(0, 0))*>(&vector);
    UNROLL
    for (int l = 0; l < N; l += 2) pairs[l / 2] = Pair<S>(x[l], x[l + 1]);
  } else {
    UNROLL
    for (int l = 0; l < N; ++l) Set(vector.lanes[l], x[l]);
  }
  return vector;
}

// Loads the first `count` elements, and gives zeros for the rest. With `Wide`,
// here and below, the address is aligned and `count` is all or none.
template <int N, bool Wide = true, class S>
DEVICE Vector<S, N> Load(const S* from, int count = N) {
  if constexpr (Wide) {
    Words<S, N> words = {};
    if (count > 0) words = *reinterpret_cast<const Words<S, N>*>(from);
    return reinterpret_cast<Vector<S, N>&>(words);
  } else {
    Vector<S, N> vector = {};
    UNROLL
    for (int l = 0; l < N; ++l) {
      if (l < count) vector.lanes[l] = from[l];
    }
    return vector;
  }
}

// The vector, or zeros.
template <class S, int N>
DEVICE Vector<S, N> KeptIf(bool keeps, const Vector<S, N>& vector) {
  auto words = reinterpret_cast<const Words<S, N>&>(vector);
  UNROLL
  for (int i = 0; i < sizeof(words) / sizeof(words.lanes[0]); ++i)
    words.lanes[i] = keeps ? words.lanes[i] : 0;
  return reinterpret_cast<Vector<S, N>&>(words);
}

// To shared memory.
template <class S, int N>
DEVICE void Share(S* to, const Vector<S, N>& vector) {
  *reinterpret_cast<Words<S, N>*>(to) =
      reinterpret_cast<const Words<S, N>&>(vector);
}

// To global memory.
template <bool Wide = true, class S, int N>
DEVICE void Store(S* to, const Vector<S, N>& vector, int count = N) {
  if constexpr (Wide) {
    const auto words = reinterpret_cast<const Words<S, N>&>(vector);
    const auto* const w = words.lanes;
    if (count <= 0) return;
    if constexpr (sizeof(words) < 8) {
      *reinterpret_cast<Words<S, N>*>(to) = words;
    } else if constexpr (sizeof(words) == 8) {
      StoreGlobal(reinterpret_cast<u32*>(to), w[0], w[1]);
    } else {
      UNROLL
      for (int i = 0; i < sizeof(words) / 4; i += 4) {
        StoreGlobal(reinterpret_cast<u32*>(to) + i, w[i], w[i + 1], w[i + 2],
                    w[i + 3]);
      }
    }
  } else {
    UNROLL
    for (int l = 0; l < N; ++l) {
      if (l < count) to[l] = vector.lanes[l];
    }
  }
}

template <bool Wide = true, class S, class T, int N>
DEVICE void Store(S* to, const T (&x)[N], int count = N) {
  Store<Wide>(to, Pack<S>(x), count);
}

// Stores elements of under 8 bits that fill whole bytes, from `first` on.
template <class S, class Int, class T, int N>
DEVICE void StoreBits(S* to, Int first, const T (&x)[N]) {
  constexpr int kPerByte = 8 / kBits<S>;
  u8 bytes[N / kPerByte] = {};
  UNROLL
  for (int l = 0; l < N; ++l)
    bytes[l / kPerByte] |= Narrow<S>(x[l]).bits << l % kPerByte * kBits<S>;
  UNROLL
  for (int i = 0; i < N / kPerByte; ++i)
    to[first / kPerByte + i].bits = bytes[i];
}

// How much of [start, start + length) lies in [0, size), if any does.
template <class Int>
DEVICE Int Overlap(Int start, Int length, Int size) {
  return (start + length < size ? start + length : size) -
         (start > 0 ? start : 0);
}

}  // namespace sednn::gpu::device
