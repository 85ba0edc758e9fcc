// Hopper's asynchronous tensor cores. A whole warpgroup calls each function.
// The PTX manual gives the layouts, under "wgmma".
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// Which axis of an operand is contiguous in shared memory: the one that is
// summed over, or the other.
enum Major { kMajorK = 0, kMajorMN = 1 };

// Comes before the first product that uses registers which other code wrote.
DEVICE void BeginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Makes a group of the products since the last one.
DEVICE void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest `Pending` groups.
template <int Pending>
DEVICE void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Emits nothing, but no arithmetic on these registers moves across it. Use it
// before `BeginProducts` and after `AwaitProducts`.
DEVICE void Pin(f32& x) { asm volatile("" : "+f"(x)); }
DEVICE void Pin(u32& x) { asm volatile("" : "+r"(x)); }

// A range-for would send the struct that holds the array to local memory.
template <class T, int N>
DEVICE void Pin(T (&x)[N]) {
  UNROLL
  for (int i = 0; i < N; ++i) Pin(x[i]);
}

// Sums that a product is about to overwrite need not be kept until then.
template <int N>
DEVICE void Discard(f32 (&x)[N]) {
  UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "=f"(x[i]));
}

// The assembler lifts `AwaitProducts` over the arithmetic that was meant to
// hide it, and `Pin` cannot stop that. It moves nothing across a profiler
// event, which has no other effect.
DEVICE void SchedulingFence() { asm volatile("pmevent 0;" ::: "memory"); }

DEVICE u64 JoinWords(u32 low, u32 high) {
  u64 both;
  asm("mov.b64 %0, {%1,%2};" : "=l"(both) : "r"(low), "r"(high));
  return both;
}

// `Wgmma` starts d = a b, or d += a b, for 64 x 16 by 16 x N elements of f16 or
// bf16, where d has N / 2 sums. `b` is a descriptor of shared memory, and `a`
// is one too, or four registers.
// clang-format off
#define SEDNN_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define SEDNN_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SEDNN_NAMES_32 SEDNN_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SEDNN_NAMES_48 SEDNN_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SEDNN_NAMES_64 SEDNN_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SEDNN_NAMES_80 SEDNN_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define SEDNN_NAMES_96 SEDNN_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define SEDNN_NAMES_128 SEDNN_NAMES_80 SEDNN_TEN(4) SEDNN_TEN(5) ",%60,%61,%62,%63"
#define SEDNN_NAMES_160 SEDNN_NAMES_80 SEDNN_TEN(4) SEDNN_TEN(5) SEDNN_TEN(6) SEDNN_TEN(7)
#define SEDNN_NAMES_192 SEDNN_NAMES_160 SEDNN_TEN(8) ",%90,%91,%92,%93,%94,%95"
#define SEDNN_NAMES_256 SEDNN_NAMES_160 SEDNN_TEN(8) SEDNN_TEN(9) SEDNN_TEN(10) SEDNN_TEN(11) \
  ",%120,%121,%122,%123,%124,%125,%126,%127"

#define SEDNN_EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
  "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SEDNN_BIND_16 SEDNN_EIGHT(0)
#define SEDNN_BIND_32 SEDNN_BIND_16, SEDNN_EIGHT(8)
#define SEDNN_BIND_48 SEDNN_BIND_32, SEDNN_EIGHT(16)
#define SEDNN_BIND_64 SEDNN_BIND_48, SEDNN_EIGHT(24)
#define SEDNN_BIND_80 SEDNN_BIND_64, SEDNN_EIGHT(32)
#define SEDNN_BIND_96 SEDNN_BIND_80, SEDNN_EIGHT(40)
#define SEDNN_BIND_128 SEDNN_BIND_96, SEDNN_EIGHT(48), SEDNN_EIGHT(56)
#define SEDNN_BIND_160 SEDNN_BIND_128, SEDNN_EIGHT(64), SEDNN_EIGHT(72)
#define SEDNN_BIND_192 SEDNN_BIND_160, SEDNN_EIGHT(80), SEDNN_EIGHT(88)
#define SEDNN_BIND_256 SEDNN_BIND_192, SEDNN_EIGHT(96), SEDNN_EIGHT(104), SEDNN_EIGHT(112), SEDNN_EIGHT(120)

#define SEDNN_WGMMA(N, form, adds, operands, ...)                          \
  asm volatile("{.reg .pred adds; setp.ne.u32 adds, %" #adds ", 0;"        \
               " wgmma.mma_async.sync.aligned.m64n" #N form                \
               " {" SEDNN_NAMES_##N "}, " operands ";}"                    \
               : SEDNN_BIND_##N : __VA_ARGS__)
#define SEDNN_TYPED_WGMMA(N, ...)                                          \
  if constexpr (kIsSame<Element, f16>) {                                   \
    SEDNN_WGMMA(N, "k16.f32.f16.f16", __VA_ARGS__);                        \
  } else {                                                                 \
    SEDNN_WGMMA(N, "k16.f32.bf16.bf16", __VA_ARGS__);                      \
  }
// The other arguments number the operands that follow d.
#define SEDNN_DEFINE_WGMMA(N, o0, o1, o2, o3, o4, o5, o6)                  \
  template <class Element, Major A, Major B>                               \
  DEVICE void Wgmma(f32 (&d)[N / 2], u64 a, u64 b, bool adds) {            \
    SEDNN_TYPED_WGMMA(N, o2,                                               \
        "%" #o0 ", %" #o1 ", adds, 1, 1, %" #o3 ", %" #o4,                 \
        "l"(a), "l"(b), "r"(u32{adds}), "n"(int{A}), "n"(int{B}))          \
  }                                                                        \
  template <class Element, Major B>                                        \
  DEVICE void Wgmma(f32 (&d)[N / 2], const u32* a, u64 b, bool adds) {     \
    SEDNN_TYPED_WGMMA(N, o5,                                               \
        "{%" #o0 ",%" #o1 ",%" #o2 ",%" #o3 "}, %" #o4 ", adds, 1, 1, %" #o6, \
        "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b),                \
        "r"(u32{adds}), "n"(int{B}))                                       \
  }
SEDNN_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
SEDNN_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
SEDNN_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
SEDNN_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
SEDNN_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
SEDNN_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
SEDNN_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
SEDNN_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
SEDNN_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
SEDNN_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

// The same for 64 x 32 by 32 x N elements of FP8, both `kMajorK`. Its sums keep
// only about 14 bits, so add them to others after a few steps.
#define SEDNN_FP8_WGMMA(N, types, o0, o1, o2)                              \
  SEDNN_WGMMA(N, "k32.f32." types, o2, "%" #o0 ", %" #o1 ", adds, 1, 1",   \
              "l"(a), "l"(b), "r"(u32{adds}))
#define SEDNN_DEFINE_FP8_WGMMA(N, ...)                                     \
  template <class A, class B>                                              \
  DEVICE void Fp8Wgmma(f32 (&d)[N / 2], u64 a, u64 b, bool adds) {         \
    if constexpr (kIsSame<A, f8e4m3> && kIsSame<B, f8e4m3>) {              \
      SEDNN_FP8_WGMMA(N, "e4m3.e4m3", __VA_ARGS__);                        \
    } else if constexpr (kIsSame<A, f8e4m3>) {                             \
      SEDNN_FP8_WGMMA(N, "e4m3.e5m2", __VA_ARGS__);                        \
    } else if constexpr (kIsSame<B, f8e4m3>) {                             \
      SEDNN_FP8_WGMMA(N, "e5m2.e4m3", __VA_ARGS__);                        \
    } else {                                                               \
      SEDNN_FP8_WGMMA(N, "e5m2.e5m2", __VA_ARGS__);                        \
    }                                                                      \
  }
SEDNN_DEFINE_FP8_WGMMA(64, 32, 33, 34)
SEDNN_DEFINE_FP8_WGMMA(128, 64, 65, 66)
SEDNN_DEFINE_FP8_WGMMA(192, 96, 97, 98)
// clang-format on

}  // namespace sednn::gpu::device
