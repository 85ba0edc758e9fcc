// Finishers are warpgroups that run the epilogue, on staged sums, while the
// multipliers work on the next tile. Their threads take neighbouring vectors of
// a row, as a loop's do.
#pragma once

#include "cuda/device/products/hopper/tiles.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device::products {

template <class P>
class Finisher : Rings<P> {
 public:
  DEVICE Finisher(const P& p, int thread) : p_(p), thread_(thread) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      if (tile.steps == Tile::kNone) return;
      ROLLED
      for (int half = 0; half < 2; ++half) {
        const auto at = this->stages.Next();
        at.AwaitFull();
        WithConstant<P::kBands>(tile.band, [&](auto band) {
          FinishHalf(band, tile, half, at.address());
        });
        at.ReleaseAsThread();
      }
    }
  }

 private:
  using R = Rings<P>;
  using Int = typename P::Int;
  using Staged = typename P::Staged;
  static constexpr int kLanes = P::kFinishLanes;
  static constexpr int kVectors = R::kResultColumns / kLanes;
  // The threads that lie side by side, and the rows that all take in one turn.
  static constexpr int kAcross = (kVectors | kWarp) & -(kVectors | kWarp);
  static constexpr int kDown = P::kFinishers * kWarpgroup / kAcross;
  static constexpr int kTurns = R::kRows / 2 / kDown;
  // So many turns wait for memory together.
  static constexpr int kMostTurns = 16 / (P::kProducts * sizeof(Staged));
  static constexpr int kBatch = kTurns < kMostTurns ? kTurns : kMostTurns;

  DEVICE static int RowOf(const Tile& tile, int half, u32 staged_row) {
    return tile.row + staged_row / 8 * kWarpRows + 8 * half + staged_row % 8;
  }

  template <class Band>
  DEVICE void FinishHalf(Band band, const Tile& tile, int half, u32 stage) {
    const int columns =
        min(R::kResultColumns, int(p_.columns(tile.band)) - tile.column);
    ROLLED
    for (int column = thread_ % kAcross * kLanes; column < columns;
         column += kAcross * kLanes) {
      ROLLED
      for (int first = thread_ / kAcross;
           first < R::kRows / 2 && RowOf(tile, half, first) < tile.row_end;
           first += kBatch * kDown) {
        UNROLL
        for (int turn = 0; turn < kBatch; ++turn) {
          // Past the end it repeats its first row. A branch would keep the
          // loads of later turns from starting.
          const int next = first + turn * kDown;
          const bool exists = RowOf(tile, half, next) < tile.row_end;
          FinishVector(band, tile, RowOf(tile, half, exists ? next : first),
                       tile.column + column,
                       stage + (exists ? next : first) * R::kStagePitch +
                           column * sizeof(Staged));
        }
      }
    }
  }

  template <class Band>
  DEVICE void FinishVector(Band band, const Tile& tile, int row, int column,
                           u32 staged) const {
    const auto* const from = static_cast<const Staged*>(SharedPointer(staged));
    f32 sums[P::kProducts][kLanes];
    UNROLL
    for (int n = 0; n < P::kProducts; ++n)
      Unpack(Load<kLanes>(from + n * R::kResultColumns), sums[n]);
    if constexpr (P::kSplit) {
      const i64 matrix = i64{tile.part} * p_.batches() + tile.batch;
      Store(reinterpret_cast<f32*>(p_.scratch) +
                (matrix * p_.rows() + row) * p_.columns(0) + column,
            sums[0]);
    } else {
      p_.Finish(band, tile.batch, row, column, sums);
    }
  }

  const P& p_;
  const u32 thread_;
};

}  // namespace sednn::gpu::device::products
