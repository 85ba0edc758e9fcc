// Reductions over lanes, warps, blocks and clusters. Each combines in a fixed
// order, so its bits repeat, and gives the result to all that take part.
#pragma once

#include "cuda/device/isa/cluster.cuh"

namespace sednn::gpu::device {

struct Plus {
  template <class T>
  DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

// Combines each of `x` over the lanes of a warp that differ only in the bits
// from `low` up to `high`, which are powers of two. Code that runs once costs
// as much as it takes to fetch, and is better not `Unrolled`.
template <bool Unrolled = true, class T, int N, class Combine>
DEVICE void ReduceEachOverLanes(T (&x)[N], Combine combine, int low = 1,
                                int high = kWarp) {
#pragma unroll(Unrolled ? kWarp : 1)
  for (int step = Unrolled ? 1 : low; step < kWarp; step *= 2) {
    if (step < low || step >= high) continue;
    UNROLL
    for (T& own : x) own = combine(own, __shfl_xor_sync(kWholeWarp, own, step));
  }
}

template <class T, class Combine>
DEVICE T ReduceOverLanes(T x, Combine combine, int low = 1, int high = kWarp) {
  T alone[] = {x};
  ReduceEachOverLanes(alone, combine, low, high);
  return alone[0];
}

// Combines `x` over the threads that are a multiple of `Apart` from each other,
// in a block of `Threads` or in each such part of a warp. `Apart` is a power of
// two, up to 32.
template <int Threads, int Apart = 1, class T, class Combine>
DEVICE T ReduceOverThreads(T x, Combine combine) {
  x = ReduceOverLanes(x, combine, Apart, Threads);
  if constexpr (Threads > kWarp) {
    __shared__ T of_warp[Threads / kWarp][Apart];
    const int column = threadIdx.x % Apart;
    __syncthreads();
    if (threadIdx.x % kWarp < Apart) of_warp[threadIdx.x / kWarp][column] = x;
    __syncthreads();
    x = of_warp[0][column];
    UNROLL
    for (int i = 1; i < Threads / kWarp; ++i)
      x = combine(x, of_warp[i][column]);
  }
  return x;
}

// Combines `x` over all threads of a cluster whose blocks have all started. No
// other call may use the shared array `of_block`.
template <int Threads, class T, int Blocks, class Combine>
DEVICE T ReduceOverCluster(T x, T (&of_block)[Blocks], Combine combine) {
  x = ReduceOverThreads<Threads>(x, combine);
  if constexpr (Blocks > 1) {
    if (threadIdx.x < Blocks)
      *InBlock(&of_block[blockIdx.x % Blocks], threadIdx.x) = x;
    SynchronizeCluster();
    x = of_block[0];
    UNROLL
    for (int i = 1; i < Blocks; ++i) x = combine(x, of_block[i]);
  }
  return x;
}

// `sum` is Σ exp(term - largest). This adds `N` terms, and raises `largest`,
// which is finite at first, to theirs.
template <int N>
DEVICE void AddExponentials(f32& sum, f32& largest, const f32* terms) {
  const f32 before = largest;
  UNROLL
  for (int n = 0; n < N; ++n) largest = terms[n] > largest ? terms[n] : largest;
  sum *= exp(before - largest);
  UNROLL
  for (int n = 0; n < N; ++n) sum += exp(terms[n] - largest);
}

// Of `count` terms that lie `pitch` apart, adds each `step`th from `first` on.
// It waits for memory once per `Batch` terms.
template <int Batch, class T>
DEVICE T SumOfTerms(const T* terms, int pitch, int count, int first = 0,
                    int step = 1) {
  T sum = {};
  ROLLED
  for (; first < count; first += Batch * step) {
    const T* const from = terms + i64{first} * pitch;
    T batch[Batch] = {};
    UNROLL
    for (int i = 0; i < Batch; ++i) {
      if (i * step < count - first) batch[i] = from[i * step * pitch];
    }
    UNROLL
    for (const T& term : batch) sum += term;
  }
  return sum;
}

}  // namespace sednn::gpu::device
