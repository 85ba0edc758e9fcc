// The loads, stores and sums that the precompiled kernels share. For nvcc only.
//
// Those that stay resident stream their tensors through a ring in shared
// memory, with asynchronous copies, so the bytes that are under way cost no
// registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "cuda/kernels/array.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

namespace sednn::gpu {

using F16 = __half;
using BF16 = __nv_bfloat16;
using E4M3 = __nv_fp8_e4m3;
using E5M2 = __nv_fp8_e5m2;

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N = kLanes<T>>
struct alignas(N * sizeof(T) < kVectorBytes ? N * sizeof(T) : kVectorBytes)
    Vector {
  T lanes[N];
};

template <class T, int N>
using Words = Vector<unsigned, N * sizeof(T) / 4>;

// Gives `choose.operator()<T>()` for a float of 16 or 32 bits.
template <class Choose>
auto WithFloat(Element element, Choose choose) {
  if (element == Element::kF16) return choose.template operator()<F16>();
  if (element == Element::kBF16) return choose.template operator()<BF16>();
  return choose.template operator()<float>();
}

template <class T>
DEVICE T* DataOf(const Array& array) {
  return static_cast<T*>(array.data);
}

// The dynamic shared memory, from a byte on.
template <class T>
DEVICE T* Shared(int offset = 0) {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + offset);
}

// The compiler must keep the result, and can neither see through it nor compute
// it again.
DEVICE unsigned Opaque(unsigned x) {
  asm volatile("" : "+r"(x));
  return x;
}

// A place in a ring, as a 32-bit address.
struct Slot {
  DEVICE static Slot At(int offset) {
    return {Opaque(__cvta_generic_to_shared(Shared<char>(offset)))};
  }
  DEVICE Slot operator+(int bytes) const { return {address + bytes}; }
  template <class T>
  DEVICE T& As() const {
    return *static_cast<T*>(__cvta_shared_to_generic(address));
  }

  unsigned address;
};

// One element of a float of 16 or 32 bits.
DEVICE float Get(const Array& from, int64_t i = 0) {
  if (from.data == nullptr) return from.fill;
  if (from.element == Element::kF32) return DataOf<float>(from)[i];
  return from.element == Element::kF16 ? float(DataOf<F16>(from)[i])
                                       : float(DataOf<BF16>(from)[i]);
}

DEVICE void Put(const Array& to, int64_t i, float x) {
  if (to.data == nullptr) return;
  if (to.element == Element::kF32) DataOf<float>(to)[i] = x;
  if (to.element == Element::kF16) DataOf<F16>(to)[i] = x;
  if (to.element == Element::kBF16) DataOf<BF16>(to)[i] = x;
}

DEVICE int64_t GetInteger(const Array& from, int64_t i) {
  return from.element == Element::kI32 ? DataOf<int32_t>(from)[i]
                                       : DataOf<int64_t>(from)[i];
}

// How many of `Lanes` elements from `first` on lie below `end`.
template <int Lanes>
DEVICE int CountBelow(int first, int end) {
  return min(max(end - first, 0), Lanes);
}

// With `Wide`, here and below, the address is aligned and `count` is all or
// none. Past `count` elements come zeros.
template <bool Wide, int N, class T>
DEVICE Vector<T, N> Load(const T* from, int count) {
  if constexpr (Wide) {
    // As words, or the compiler would choose between each pair of elements.
    Words<T, N> words = {};
    if (count > 0) words = *reinterpret_cast<const Words<T, N>*>(from);
    return reinterpret_cast<Vector<T, N>&>(words);
  } else {
    Vector<T, N> vector = {};
    UNROLL for (int l = 0; l < N; ++l) {
      if (l < count) vector.lanes[l] = from[l];
    }
    return vector;
  }
}

// Starts to copy `Size` bytes to a slot, or unless they exist, zeros. It takes
// no cache hint: with one, CUDA 13.0 may assemble an illegal instruction.
template <int Size>
DEVICE void CopyAsync(Slot to, const void* from, bool exists) {
#define COPY(form)                                                 \
  asm volatile("{.reg .pred zeros; setp.eq.u32 zeros, %3, 0;" form \
               " [%0], [%1], %2, zeros;}" ::"r"(to.address),       \
               "l"(from), "n"(Size), "r"(unsigned{exists})         \
               : "memory")
  if constexpr (Size == kVectorBytes) {
    COPY("cp.async.cg.shared.global.L2::128B");
  } else {
    COPY("cp.async.ca.shared.global");
  }
#undef COPY
}

// Likewise the first `bytes` of a word, and zeros after them.
DEVICE void CopyPartAsync(Slot to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to.address),
               "l"(from), "r"(bytes)
               : "memory");
}

// As `Load`, into a slot, and where it can without waiting.
template <bool Wide, int N, class T>
DEVICE void Fetch(Slot to, const T* from, int count) {
  if constexpr (Wide) {
    CopyAsync<N * sizeof(T)>(to, from, count > 0);
  } else {
    to.As<Vector<T, N>>() = Load<false, N>(from, count);
  }
}

// Over `count` items, of which `Depth` are under way. `fetch` and `use` each
// see them in order.
template <int Depth>
struct Pipeline {
  template <class FetchItem>
  DEVICE static void Start(int count, FetchItem fetch) {
#pragma unroll 1
    for (int i = 0; i < Depth; ++i) {
      if (i < count) fetch(i);
      EndItem();
    }
  }

  template <class FetchItem, class UseItem>
  DEVICE static void Run(int count, FetchItem fetch, UseItem use) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      AwaitOldest();
      use(i);
      if (i + Depth < count) fetch(i + Depth);
      EndItem();
    }
  }

  DEVICE static void EndItem() {
    asm volatile("cp.async.commit_group;" ::: "memory");
  }
  DEVICE static void AwaitOldest() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Depth - 1) : "memory");
  }
};

template <class T, int N>
DEVICE void Unpack(const Vector<T, N>& from, float (&x)[N]) {
  const Vector<T, N> vector = from;
  UNROLL for (int l = 0; l < N; ++l) {
    if constexpr (std::is_same_v<T, BF16>) {  // In one instruction each.
      const unsigned pair = reinterpret_cast<const unsigned*>(&vector)[l / 2];
      x[l] = __uint_as_float(l % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
    } else {
      x[l] = float(vector.lanes[l]);
    }
  }
}

template <class T, int N>
DEVICE Vector<T, N> Pack(const float (&x)[N]) {
  Vector<T, N> vector;
  UNROLL for (int l = 0; l < N; l += 2) {
    const float2 pair = {x[l], x[l + 1]};
    T* const to = vector.lanes + l;
    if constexpr (std::is_same_v<T, float>) to[0] = pair.x, to[1] = pair.y;
    if constexpr (std::is_same_v<T, F16>)
      *reinterpret_cast<__half2*>(to) = __float22half2_rn(pair);
    if constexpr (std::is_same_v<T, BF16>)
      *reinterpret_cast<__nv_bfloat162*>(to) = __float22bfloat162_rn(pair);
    if constexpr (std::is_same_v<T, E4M3>)
      *reinterpret_cast<__nv_fp8x2_e4m3*>(to) = __nv_fp8x2_e4m3(pair);
    if constexpr (std::is_same_v<T, E5M2>) {  // It saturates, but an infinity
                                              // stays one.
      *reinterpret_cast<uint16_t*>(to) =
          __nv_fp8x2_e5m2(pair).__x + isinf(pair.x) + (isinf(pair.y) << 8);
    }
  }
  return vector;
}

// To global memory. In a loop, the compiler may split a plain vector's store.
template <int Count>
DEVICE void StoreWords(unsigned* to, const unsigned (&w)[Count]) {
  if constexpr (Count == 1) {
    *to = w[0];
  } else if constexpr (Count == 2) {
    asm volatile("st.global.v2.b32 [%0], {%1,%2};" ::"l"(to), "r"(w[0]),
                 "r"(w[1]));
  } else {
    UNROLL for (int i = 0; i < Count; i += 4) {
      asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(to + i),
                   "r"(w[i]), "r"(w[i + 1]), "r"(w[i + 2]), "r"(w[i + 3]));
    }
  }
}

template <bool Wide, class T, int N>
DEVICE void Store(T* to, const Vector<T, N>& vector, int count) {
  if constexpr (Wide) {
    const auto words = reinterpret_cast<const Words<T, N>&>(vector);
    if (count > 0) StoreWords(reinterpret_cast<unsigned*>(to), words.lanes);
  } else {
    UNROLL for (int l = 0; l < N; ++l) {
      if (l < count) to[l] = vector.lanes[l];
    }
  }
}

template <bool Wide, class T, int N>
DEVICE void Store(T* to, const float (&x)[N], int count) {
  Store<Wide>(to, Pack<T>(x), count);
}

// Asks the L2 cache for whole vectors, where the GPU can.
DEVICE void Prefetch(const void* from, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from),
               "r"(bytes));
#endif
}

// Replaces each by its sum over the lanes of a warp that differ only in the
// bits from `low` up to `high`, which are powers of two. What runs once costs
// as much as its code takes to fetch, and is better not `Unrolled`.
template <bool Unrolled = true, class T, int N>
DEVICE void SumOverLanes(T (&x)[N], int low = 1, int high = kWarp) {
#pragma unroll(Unrolled ? kWarp : 1)
  for (int step = Unrolled ? 1 : low; step < kWarp; step *= 2) {
    if (step < low || step >= high) continue;
    UNROLL for (T& sum : x) sum += __shfl_xor_sync(kAllLanes, sum, step);
  }
}

DEVICE void operator+=(float4& sum, float4 term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

// Of `count` terms that lie `pitch` apart, adds each `step`th from `first` on.
// It waits for memory once per batch.
template <int Batch = kTermsAtOnce, class T>
DEVICE T SumOfTerms(const T* terms, int pitch, int count, int first = 0,
                    int step = 1) {
  T sum = {};
#pragma unroll 1
  for (; first < count; first += Batch * step) {
    const T* const from = terms + int64_t{first} * pitch;
    T batch[Batch] = {};
    UNROLL for (int i = 0; i < Batch; ++i) {
      if (i * step < count - first) batch[i] = from[i * step * pitch];
    }
    UNROLL for (const T& term : batch) sum += term;
  }
  return sum;
}

// A kernel that was launched to overlap the one before waits here for its end.
DEVICE void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

DEVICE void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace sednn::gpu
