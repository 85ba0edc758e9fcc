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

  // If the last wave of tiles would leave half of the blocks idle, each of its
  // tiles goes to two blocks.
  struct Turns {
    DEVICE explicit Turns(u32 tiles) : whole(tiles), count(tiles) {
      const u32 rest = tiles % gridDim.x;
      if (P::kMultipliers == 2 && P::kReductions == 0 && 2 * rest <= gridDim.x)
        whole -= rest, count += rest;
    }
    DEVICE u32 TileOf(u32 turn) const {
      return turn < whole ? turn : whole + (turn - whole) / 2;
    }
    DEVICE Tile ShareOf(u32 turn, Tile tile) const {
      if (turn >= whole) {
        tile.row += (turn - whole) % 2 * kGroupRows;
        tile.row_end = min(tile.row_end, tile.row + kGroupRows);
      }
      return tile;
    }

    u32 whole, count;
  };

  DEVICE void WalkBatches() {
    const u32 each = RowTiles(p_.rows()) * column_tiles_;
    const u32 parts = p_.parts();
    const Turns turns(each * parts * p_.batches());
    ROLLED
    for (u32 turn = blockIdx.x; turn < turns.count; turn += gridDim.x) {
      const u32 index = turns.TileOf(turn);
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
      Publish(turns.ShareOf(turn, tile), Lane() == 0);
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

  // A lane's group, with its rows and its tiles, and the end of the warp's.
  struct Group {
    int index, start, end;
    u32 first_tile, tiles, warp_end;
  };

  // From the last group to the first, a lane for each. A row belongs to the
  // last group that starts at or before it. "Group -1" has the rows before them
  // all. Gives the count of tiles.
  template <class Visit>
  DEVICE u32 ForEachGroup(Visit visit) const {
    int rows_left = p_.rows();
    u32 before = 0;
    ROLLED
    for (int last = p_.groups() - 1; rows_left > 0; last -= kWarp) {
      Group g = {.index = last - Lane()};
      g.start = Scan(g.index < 0 ? 0 : Clamp(p_.Offset(g.index), 0, rows_left),
                     [](int a, int b) { return min(a, b); });
      const int later = __shfl_up_sync(kWholeWarp, g.start, 1);
      g.end = Lane() == 0 ? rows_left : later;
      g.tiles = RowTiles(g.end - g.start) * column_tiles_;
      g.first_tile =
          before + Scan(g.tiles, [](int a, int b) { return a + b; }) - g.tiles;
      g.warp_end = before =
          __shfl_sync(kWholeWarp, g.first_tile + g.tiles, kWarp - 1);
      visit(g);
      rows_left = __shfl_sync(kWholeWarp, g.start, kWarp - 1);
    }
    return before;
  }

  DEVICE void WalkGroups() {
    const Turns turns(ForEachGroup([](const Group&) {}));
    u32 turn = blockIdx.x;
    ForEachGroup([&](const Group& g) {
      ROLLED
      for (; turns.TileOf(turn) < g.warp_end; turn += gridDim.x) {
        const u32 index = turns.TileOf(turn) - g.first_tile;
        const bool is_mine = index < g.tiles;
        Tile tile = is_mine ? TileAt(index, g.start, g.end) : Tile();
        tile.batch = u32(g.index) % u32(p_.weights());
        // A step past the operands' end gives zeros.
        if (g.index < 0) tile.first_step = tile.steps, tile.steps = 1;
        Publish(turns.ShareOf(turn, tile), is_mine);
      }
    });
  }

  const P& p_;
  u32 column_tiles_ = 0;
};

}  // namespace sednn::gpu::device::products
