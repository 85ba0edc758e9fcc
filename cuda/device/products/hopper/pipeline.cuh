// Products on Hopper's tensor cores, with any epilogue. A persistent block has
// a scheduler that finds tiles, a loader that feeds their operands into a ring,
// multipliers, and finishers. tiles.cuh describes the problem.
#pragma once

#include "cuda/device/isa/cluster.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/products/hopper/finisher.cuh"
#include "cuda/device/products/hopper/gatherer.cuh"
#include "cuda/device/products/hopper/multiplier.cuh"
#include "cuda/device/products/hopper/schedule.cuh"

namespace sednn::gpu::device {
namespace products {

// One thread runs it.
template <class P>
class Loader : Rings<P> {
 public:
  DEVICE explicit Loader(const P& p) : p_(p) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      if (tile.steps == Tile::kNone) break;
      ROLLED
      for (int step = 0; step < tile.steps; ++step)
        LoadStep(tile, (tile.first_step + step) * R::kStepDepth);
    }
    if constexpr (P::kCluster > 1) this->operands.Drain();
  }

 private:
  using R = Rings<P>;

  // `line` is the strip's first row of a, or its first column of b.
  template <Major Order, bool Batched, bool Shared>
  DEVICE static void LoadStrip(u32 to, u32 barrier, const MappedRows& from,
                               const Tile& tile, int line, int k) {
    const int column = Order == kMajorK ? k : line;
    const BoxPlace place =
        P::kGrouping == kGroupedDepth
            ? from.RaggedPlace(0, tile.group_start, tile.group_length, 0, k)
            : BoxPlace{Order == kMajorK ? line : k, 0, 0,
                       Batched ? tile.batch : 0};
    if constexpr (Shared) {
      LoadBoxToPair(to, from.map, barrier, column, place);
    } else {
      LoadBox(to, from.map, barrier, column, place);
    }
  }

  DEVICE void LoadStep(const Tile& tile, int k) {
    constexpr int kStripsOfProduct = R::kResultColumns / kStrip;
    // A multiplier without rows needs none of a.
    const int strips_of_a =
        P::kGathers ? 0
                    : Clamp((tile.row_end - tile.row + kStrip - 1) / kStrip, 0,
                            P::kMultipliers);
    const auto at = this->operands.Next();
    at.AwaitEmpty();
    ArriveExpecting(at.full(), strips_of_a * kStripBytes + R::kBytesOfB);
    if constexpr (!P::kGathers) {
      UNROLL
      for (int s = 0; s < P::kMultipliers; ++s) {
        if (s >= strips_of_a) break;
        LoadStrip<P::kMajorA, P::kBatchedA, false>(
            at.address() + s * kStripBytes, at.full(), p_.a(), tile,
            tile.row + s * kStrip, k);
      }
    }
    UNROLL
    for (int s = 0; s < P::kColumns / kStrip; ++s) {
      if (s % P::kCluster != blockIdx.x % P::kCluster) continue;
      LoadStrip<P::kMajorB, P::kBatchedB, (P::kCluster > 1)>(
          at.address() + R::kBytesOfA + s * kStripBytes, at.full(),
          p_.b(tile.band, s / kStripsOfProduct), tile,
          tile.column + s % kStripsOfProduct * kStrip, k);
    }
  }

  const P& p_;
};

template <class P, int Count>
DEVICE void TakeRegisters() {
  if constexpr (Count > P::kLaunchRegisters) GrowRegisters<Count>();
  if constexpr (Count < P::kLaunchRegisters) ShrinkRegisters<Count>();
}

}  // namespace products

template <class P>
DEVICE void HopperProduct(const P& p) {
  using namespace products;
  constexpr int kFirstFinisher = 4 * P::kMultipliers;
  constexpr int kLoader = kFirstFinisher + 4 * P::kFinishers;
  const int warp = Uniform(threadIdx.x / kWarp);
  if (threadIdx.x == kWarp) {
    if constexpr (!P::kGathers) PrefetchMap(p.a().map);
    PrefetchMap(p.b(0, 0).map);
  }
  if (threadIdx.x == 0) Rings<P>::Init();
  if constexpr (P::kCluster > 1) {
    PublishBarriersToCluster();
    SynchronizeCluster();
  } else {
    __syncthreads();
  }
  AwaitPreviousKernel();
  ReleaseNextKernel();
  if (warp < kFirstFinisher) {
    TakeRegisters<P, P::kMultiplierRegisters>();
    Multiplier<P>(p, warp).Run();
  } else if (warp < kLoader) {
    TakeRegisters<P, P::kFinisherRegisters>();
    Finisher<P>(p, threadIdx.x - kFirstFinisher * kWarp).Run();
  } else {
    TakeRegisters<P, P::kLoaderRegisters>();
    if (warp == kLoader + 1) {
      Scheduler<P>(p).Run();
    } else if (warp == kLoader) {
      if (ElectOne()) Loader<P>(p).Run();
    } else if constexpr (P::kGathers) {
      Gatherer<P>(p, threadIdx.x % Rings<P>::kGathering).Run();
    }
  }
}

}  // namespace sednn::gpu::device
