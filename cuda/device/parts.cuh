// Ends a reduction that blocks have split among them: combines their parts, in
// a fixed order, and stores what follows from the totals.
#pragma once

#include "cuda/device/isa/launch.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device {

// The workspace holds f32 [parts(), elements()], from element `first()` on.
// `kTeam` threads of a warp share a vector of `kPartLanes`. The problem also
// has Identity(), Combine(a, b), Total(x) and Finish(position, totals).
template <class P>
DEVICE void CombineParts(const P& p) {
  constexpr int kLanes = P::kPartLanes, kApart = kWarp / P::kTeam, kBatch = 4;
  const i64 warp = (i64{blockIdx.x} * blockDim.x + threadIdx.x) / kWarp;
  const i64 position = (warp * kApart + Lane() % kApart) * kLanes;
  const int parts = position < p.elements() ? p.parts() : 0;
  const f32* const terms =
      reinterpret_cast<const f32*>(p.scratch) + p.first() + position;
  AwaitPreviousKernel();
  ReleaseNextKernel();
  f32 totals[kLanes];
  UNROLL
  for (int l = 0; l < kLanes; ++l) totals[l] = p.Identity();
  ROLLED
  for (int first = Lane() / kApart; first < parts; first += kBatch * P::kTeam) {
    Vector<f32, kLanes> batch[kBatch];
    UNROLL
    for (int n = 0; n < kBatch; ++n) {
      const int part = first + n * P::kTeam;
      batch[n] = Load<kLanes>(terms + i64{part} * p.elements(), parts - part);
    }
    UNROLL
    for (int i = 0; i < kBatch * kLanes; ++i) {
      const int n = i / kLanes, l = i % kLanes;
      if (first + n * P::kTeam < parts)
        totals[l] = p.Combine(totals[l], batch[n].lanes[l]);
    }
  }
  ReduceEachOverLanes(
      totals, [&](f32 a, f32 b) { return p.Combine(a, b); }, kApart);
  UNROLL
  for (int l = 0; l < kLanes; ++l) totals[l] = p.Total(totals[l]);
  if (parts > 0 && Lane() < kApart) p.Finish(position, &totals);
}

}  // namespace sednn::gpu::device
