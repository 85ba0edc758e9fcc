// Ends a sum that blocks have split among them: adds up their parts, in a fixed
// order, and stores what follows from the totals.
#pragma once

#include "cuda/device/isa/launch.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device {

// The workspace holds f32 [parts(), elements()]. `kTeam` threads of a warp
// share a vector of `kSumLanes`, and one calls `Finish(position, totals)`.
template <class P>
DEVICE void AddParts(const P& p) {
  using Int = typename P::Int;
  constexpr int kLanes = P::kSumLanes, kApart = kWarp / P::kTeam, kBatch = 4;
  const i64 warp = (i64{blockIdx.x} * blockDim.x + threadIdx.x) / kWarp;
  const i64 position = (warp * kApart + Lane() % kApart) * kLanes;
  const int parts = position < p.elements() ? p.parts() : 0;
  const f32* const terms = reinterpret_cast<const f32*>(p.scratch) + position;
  AwaitPreviousKernel();
  ReleaseNextKernel();
  f32 totals[1][kLanes] = {};
  ROLLED
  for (int first = Lane() / kApart; first < parts; first += kBatch * P::kTeam) {
    Vector<f32, kLanes> batch[kBatch];
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int part = first + i * P::kTeam;
      batch[i] = Load<kLanes>(terms + i64{part} * p.elements(), parts - part);
    }
    UNROLL
    for (int i = 0; i < kBatch * kLanes; ++i)
      totals[0][i % kLanes] += batch[i / kLanes].lanes[i % kLanes];
  }
  ReduceEachOverLanes(totals[0], Plus(), kApart);
  if (parts > 0 && Lane() < kApart) p.Finish(Int(position), totals);
}

}  // namespace sednn::gpu::device
