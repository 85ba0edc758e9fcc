// One warp of each block finds the block's tiles. Blocks take them in turn.
#pragma once

#include "cuda/device/products/hopper/tiles.cuh"

namespace sednn::gpu::device::products {

template <class P>
class Scheduler : Rings<P> {
 public:
  DEVICE explicit Scheduler(const P& p) : p_(p) {
    UNROLL
    for (int band = 0; band < P::kBands; ++band)
      column_tiles_ += ColumnTiles(band);
  }

  DEVICE void Run() {
    if constexpr (P::kGrouping == kGroupedRows) {
      WalkGroups();
    } else {
      WalkBatches();
    }
    Publish({.steps = Tile::kNone}, Lane() == 0);
  }

 private:
  using R = Rings<P>;
  // So many row tiles cross all columns together, so that both operands stay in
  // the L2 cache.
  static constexpr u32 kSweepRows = 16;

  DEVICE static u32 Steps(u32 depth) {
    return (depth + R::kStepDepth - 1) / R::kStepDepth;
  }
  DEVICE static u32 RowTiles(u32 rows) {
    constexpr u32 kOfCluster = R::kRows * P::kCluster;
    return (rows + kOfCluster - 1) / kOfCluster * P::kCluster;
  }
  DEVICE u32 ColumnTiles(int band) const {
    return (u32(p_.columns(band)) + R::kResultColumns - 1) / R::kResultColumns;
  }

  DEVICE void Publish(const Tile& tile, bool is_mine) {
    const auto at = this->tiles.Next();
    if (is_mine) {
      at.AwaitEmpty();
      *static_cast<Tile*>(SharedPointer(at.address())) = tile;
      Arrive(at.full());
    }
    __syncwarp();
  }

  // Of the tiles of the rows from `start` to `end`.
  DEVICE Tile TileAt(u32 index, int start, int end) const {
    const u32 sweep = index / (kSweepRows * column_tiles_);
    const u32 within = index - sweep * kSweepRows * column_tiles_;
    const u32 height =
        min(kSweepRows, RowTiles(end - start) - sweep * kSweepRows);
    u32 across = within / height;
    Tile tile = {.row_end = end, .steps = int(Steps(p_.depth()))};
    tile.row = start + (sweep * kSweepRows + within % height) * R::kRows;
    // An odd sweep runs backward, and so starts with columns that are in L2.
    if (sweep % 2 == 1) across = column_tiles_ - 1 - across;
    while (tile.band + 1 < P::kBands && across >= ColumnTiles(tile.band))
      across -= ColumnTiles(tile.band++);
    tile.column = across * R::kResultColumns;
    return tile;
  }

  DEVICE void WalkBatches() {
    const u32 each = RowTiles(p_.rows()) * column_tiles_;
    const u32 parts = p_.parts(), count = each * parts * p_.batches();
    ROLLED
    for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
      Tile tile = TileAt(index % each, 0, p_.rows());
      tile.part = index / each % parts;
      tile.batch = index / each / parts;
      if constexpr (P::kGrouping == kGroupedDepth) {
        const i64 all = p_.depth(), next = tile.batch + 1;
        tile.group_start = Clamp(p_.Offset(tile.batch), 0, all);
        const i64 end = next < p_.groups() ? p_.Offset(next) : all;
        tile.group_length =
            Clamp(end, tile.group_start, all) - tile.group_start;
        tile.steps = max(Steps(tile.group_length), 1U);
      } else if constexpr (P::kSplit) {
        const u32 steps = (tile.steps + parts - 1) / parts;
        tile.first_step = tile.part * steps;
        tile.steps = max(min(int(steps), tile.steps - tile.first_step), 1);
      }
      Publish(tile, Lane() == 0);
    }
  }

  template <class Combine>
  DEVICE static int Scan(int x, Combine combine) {
    UNROLL
    for (int step = 1; step < kWarp; step *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, x, step);
      if (Lane() >= step) x = combine(x, before);
    }
    return x;
  }

  // From the last group to the first, a lane for each. A row belongs to the
  // last group that starts at or before it. "Group -1" has the rows before them
  // all, which get zeros from a step past the operands' end.
  DEVICE void WalkGroups() {
    int index = blockIdx.x, rows_left = p_.rows();
    ROLLED
    for (int last = p_.groups() - 1; rows_left > 0; last -= kWarp) {
      const int group = last - Lane();
      const int start =
          Scan(group < 0 ? 0 : Clamp(p_.Offset(group), 0, rows_left),
               [](int a, int b) { return min(a, b); });
      const int later = __shfl_up_sync(kWholeWarp, start, 1);
      const int end = Lane() == 0 ? rows_left : later;
      const int count = RowTiles(end - start) * column_tiles_;
      const int first = Scan(count, [](int a, int b) { return a + b; }) - count;
      const int total = __shfl_sync(kWholeWarp, first + count, kWarp - 1);
      ROLLED
      for (; index < total; index += gridDim.x) {
        const bool is_mine = u32(index - first) < count;
        Tile tile = is_mine ? TileAt(index - first, start, end) : Tile();
        tile.batch = u32(group) % u32(p_.weights());
        if (group < 0) tile.first_step = tile.steps, tile.steps = 1;
        Publish(tile, is_mine);
      }
      index -= total;
      rows_left = __shfl_sync(kWholeWarp, start, kWarp - 1);
    }
  }

  const P& p_;
  u32 column_tiles_ = 0;
};

}  // namespace sednn::gpu::device::products
