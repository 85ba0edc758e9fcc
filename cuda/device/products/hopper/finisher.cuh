// Finishers are warpgroups that run the epilogue, on staged sums, while the
// multipliers work on the next tile. Their threads take neighbouring vectors of
// a row, as a loop's do.
#pragma once

#include "cuda/device/isa/arithmetic.cuh"
#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/products/hopper/partials.cuh"
#include "cuda/device/products/hopper/tiles.cuh"

namespace sednn::gpu::device::products {

// `to` is aligned for a vector of them.
template <int N>
DEVICE void AddAtomically(f32* to, const f32 (&terms)[N]) {
  UNROLL
  for (int n = 0; n < N; n += N < 4 ? 1 : 4) {
    if constexpr (N < 4) {
      atomicAdd(to + n, terms[n]);
    } else {
      AddGlobal4(to + n, terms + n);
    }
  }
}

template <class P>
class Finisher : Rings<P> {
 public:
  DEVICE Finisher(const P& p, int thread)
      : p_(p), thread_(thread), partials_(p) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      if (tile.steps == Tile::kNone) break;
      if (const int row = tile.row + thread_;
          thread_ < R::kRows && row < tile.row_end)
        p_.PrefetchRow(tile.batch, row, tile.column, ColumnsOf(tile));
      ROLLED
      for (int half = 0; half < 2; ++half) {
        const auto at = this->stages.Next();
        at.AwaitFull();
        if constexpr (P::kShifted) {
          FinishOddRows(tile, half, at.address());
        } else {
          WithConstant<P::kBands>(tile.band, [&](auto band) {
            FinishHalf(band, tile, half, at.address());
          });
        }
        at.ReleaseAsThread();
      }
    }
    partials_.End(blockIdx.x * kWarps + thread_ / kWarp);
  }

 private:
  using R = Rings<P>;
  using Staged = typename P::Staged;
  static constexpr int kWarps = 4 * P::kFinishers;
  static constexpr int kLanes = P::kFinishLanes;
  static constexpr int kVectors = R::kResultColumns / kLanes;
  // The threads that lie side by side, and the rows that all take in one turn.
  static constexpr int kAcross = (kVectors | kWarp) & -(kVectors | kWarp);
  static constexpr int kDown = P::kFinishers * kWarpgroup / kAcross;
  static constexpr int kTurns = R::kRows / 2 / kDown;
  // So many turns wait for memory together.
  static constexpr int kMostTurns =
      (P::kFinisherRegisters > 80 ? 16 : 8) / (P::kProducts * sizeof(Staged));
  static constexpr int kBatch = kTurns < kMostTurns ? kTurns : kMostTurns;

  DEVICE static int RowOf(const Tile& tile, int half, u32 staged_row) {
    return tile.row + staged_row / 8 * kWarpRows + 8 * half + staged_row % 8;
  }

  DEVICE int ColumnsOf(const Tile& tile) const {
    return min(R::kResultColumns, int(p_.columns(tile.band)) - tile.column);
  }

  template <class Band>
  DEVICE void FinishHalf(Band band, const Tile& tile, int half, u32 stage) {
    if (tile.row >= tile.row_end) return;
    const int columns = ColumnsOf(tile);
    const i64 row_tile =
        tile.batch * i64((p_.rows() + R::kRows - 1) / R::kRows) +
        tile.row / R::kRows;
    ROLLED
    for (int first = 0; first < columns; first += kAcross * kLanes) {
      const int column = first + thread_ % kAcross * kLanes;
      // A row's reduction needs all lanes. Past the end they repeat the first.
      if (column < columns || P::kOfRows != 0)
        FinishColumns(band, tile, half, column < columns ? column : first,
                      stage, column < columns);
      partials_.EndColumns((2 * row_tile + half) * kWarps + thread_ / kWarp,
                           tile.column + column, column < columns, kAcross);
    }
  }

  template <class Band>
  DEVICE void FinishColumns(Band band, const Tile& tile, int half, int column,
                            u32 stage, bool counts) {
    ROLLED
    for (int first = thread_ / kAcross;
         first < R::kRows / 2 && RowOf(tile, half, first) < tile.row_end;
         first += kBatch * kDown) {
      UNROLL
      for (int turn = 0; turn < kBatch; ++turn) {
        // Past the end it repeats its first row. A branch would keep the loads
        // of later turns from starting.
        const bool exists =
            RowOf(tile, half, first + turn * kDown) < tile.row_end;
        const int row = exists ? first + turn * kDown : first;
        FinishVector(band, tile, RowOf(tile, half, row), column,
                     stage + row * R::kStagePitch, exists && counts);
        partials_.template EndRow<kAcross>(
            (tile.column + column) / (kAcross * kLanes),
            tile.batch * i64(p_.rows()) + RowOf(tile, half, row), exists);
      }
    }
  }

  template <class Band>
  DEVICE void FinishVector(Band band, const Tile& tile, int row, int in_tile,
                           u32 staged_row, bool counts) {
    const auto* const from =
        static_cast<const Staged*>(SharedPointer(staged_row));
    const int column = tile.column + in_tile;
    f32 sums[P::kProducts][kLanes];
    UNROLL
    for (int n = 0; n < P::kProducts; ++n)
      Unpack(Load<kLanes>(from + n * R::kResultColumns + in_tile), sums[n]);
    if constexpr (P::kSplit) {
      const i64 matrix = i64{tile.part} * p_.batches() + tile.batch;
      Store(reinterpret_cast<f32*>(p_.scratch) +
                (matrix * p_.rows() + row) * p_.columns(0) + column,
            sums[0]);
    } else {
      p_.Finish(band, tile.batch, row, column, sums, partials_.values, counts,
                from);
    }
  }

  // The columns before a row's first aligned vector.
  DEVICE int HeadOf(int row) const { return -(row * u32(p_.pitch())) % 8; }

  // The 8 staged sums that start `head` after an aligned address.
  DEVICE static Vector<Staged> LoadShifted(u32 staged, int head) {
    const auto* const from = static_cast<const u32*>(SharedPointer(staged));
    const Vector<u32> low = Load<4>(from), high = Load<4>(from + 4);
    u32 words[8];
    UNROLL
    for (int i = 0; i < 4; ++i)
      words[i] = low.lanes[i], words[4 + i] = high.lanes[i];
    UNROLL
    for (int i = 0; i < 6; ++i) words[i] = head & 4 ? words[i + 2] : words[i];
    UNROLL
    for (int i = 0; i < 5; ++i) words[i] = head & 2 ? words[i + 1] : words[i];
    Vector<u32> shifted;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      shifted.lanes[i] =
          PermuteBytes(words[i], words[i + 1], head & 1 ? 0x5432 : 0x3210);
    }
    return reinterpret_cast<Vector<Staged>&>(shifted);
  }

  // Takes the aligned vectors of each row, and then the elements at its ends.
  DEVICE void FinishOddRows(const Tile& tile, int half, u32 stage) {
    constexpr u32 kThreads = P::kFinishers * kWarpgroup, kRows = R::kRows / 2;
    constexpr u32 kOfRow = R::kResultColumns / 8, kEnds = 16;
    const int columns = ColumnsOf(tile);
#pragma unroll 4
    for (u32 i = thread_; i < kRows * kOfRow; i += kThreads) {
      const int row = RowOf(tile, half, i / kOfRow), head = HeadOf(row);
      const int aligned = i % kOfRow * 8;
      f32 sums[1][8];
      Unpack(
          LoadShifted(stage + i / kOfRow * R::kStagePitch + 2 * aligned, head),
          sums[0]);
      if (row < tile.row_end && head + aligned + 8 <= columns)
        p_.FinishShifted(row, row * p_.pitch() + tile.column + head + aligned,
                         sums);
    }
#pragma unroll 2
    for (u32 i = thread_; i < kRows * kEnds; i += kThreads) {
      const int row = RowOf(tile, half, i / kEnds), head = HeadOf(row);
      const int end = i % kEnds;
      const int column = end < head ? end : end + (columns - head) / 8 * 8;
      if (row < tile.row_end && column < columns)
        FinishVector(Constant<0>(), tile, row, column,
                     stage + i / kEnds * R::kStagePitch, true);
    }
  }

  const P& p_;
  const u32 thread_;
  Partials<P> partials_;
};

}  // namespace sednn::gpu::device::products
