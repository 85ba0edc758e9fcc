// The two sums of attention's backward that need no scores.
#pragma once

#include "cuda/device/attention/problem.cuh"
#include "cuda/device/formulas.cuh"
#include "cuda/device/reduce.cuh"

namespace sednn::gpu::device::attention {

// Each row's sum of o times its gradient, by a warp.
template <class P>
DEVICE void Delta(const P& p) {
  const i64 row = i64(blockIdx.x) * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (row >= i64(p.batch()) * P::kHeads * p.queries()) return;
  const Sample s = p.SampleAt(row / p.queries() / P::kHeads);
  const int h = row / p.queries() % P::kHeads, i = row % p.queries();
  if (i >= s.queries) return;
  const auto o = p.o();
  const auto d_o = p.d_o();
  typename P::T sum = 0;
  for (int c = threadIdx.x % kWarp; c < o.kWidth; c += kWarp) {
    sum += Widen(o.at(s, h, i)[c * o.kStep]) *
           Widen(d_o.at(s, h, i)[c * d_o.kStep]);
  }
  sum = ReduceOverLanes(sum, Plus());
  if (threadIdx.x % kWarp == 0)
    *p.delta().at(s, h, i) = sum * p.descale_o() * p.descale_do();
}

// A block per head. The problem also has StoreGradient(head, sum).
template <class P>
DEVICE void SinkGradient(const P& p) {
  const int h = blockIdx.x;
  f64 sum = 0;
  for (int b = 0; b < p.batch(); ++b) {
    const Sample s = p.SampleAt(b);
    for (int i = threadIdx.x; i < s.queries; i += kThreads) {
      const auto lse = SoftmaxShift(Widen(*p.lse().at(s, h, i)));
      sum -= exp(p.Sink(h) - lse) * *p.delta().at(s, h, i);
    }
  }
  sum = ReduceOverThreads<kThreads>(sum, Plus());
  if (threadIdx.x == 0) p.StoreGradient(h, sum);
}

}  // namespace sednn::gpu::device::attention
