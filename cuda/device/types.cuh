// The types and macros of all device code. Nothing in cuda/device includes a
// header from elsewhere, because NVRTC has none on a user's machine.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace sednn::gpu::device {

using f64 = double;
using f32 = float;
using i64 = long long;
using i32 = int;
using i8 = signed char;
using u64 = unsigned long long;
using u32 = unsigned;
using u16 = unsigned short;
using u8 = unsigned char;

// These are only stored. convert.cuh turns them into numbers and back.
// clang-format off
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct boolean { u8 bits; };
struct f8e4m3 { u8 bits; };
struct f8e5m2 { u8 bits; };
struct f8e8m0 { u8 bits; };
// In memory these share a byte; alone, each lies in the low bits.
struct f4e2m1 { u8 bits; };
struct i4 { u8 bits; };
struct b1 { u8 bits; };

template <class S> inline constexpr int kBits = 8 * sizeof(S);
template <> inline constexpr int kBits<f4e2m1> = 4;
template <> inline constexpr int kBits<i4> = 4;
template <> inline constexpr int kBits<b1> = 1;

template <class A, class B> inline constexpr bool kIsSame = false;
template <class A> inline constexpr bool kIsSame<A, A> = true;
// clang-format on

inline constexpr int kWarp = 32;
inline constexpr u32 kWholeWarp = ~0U;

DEVICE int Lane() { return threadIdx.x % kWarp; }

template <int N>
struct Constant {};

// Calls `use(Constant<n>())`, for an n below `Count`.
template <int Count, int N = 0, class Use>
DEVICE void WithConstant(int n, Use use) {
  if (N + 1 == Count || n == N) return use(Constant<N>());
  if constexpr (N + 1 < Count) WithConstant<Count, N + 1>(n, use);
}

DEVICE f32 MinusInfinity() { return __uint_as_float(0xFF800000); }
DEVICE f32 NotANumber() { return __uint_as_float(0x7FC00000); }

}  // namespace sednn::gpu::device
