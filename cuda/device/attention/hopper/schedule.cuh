// The order in which a persistent grid takes its tiles.
//
// A unit is a tile without its head. The work is cut into sections, of some
// heads and some units, whose columns fit in the L2 cache together. A section
// takes its longest tiles first. The problem also has:
//
//   units(), section_units(), section_heads()
//   kOrdered        whether plan.cuh has sorted the units, at order_at()
//   kListHeads      how many heads have an order of their own: 1 or all
//   kDynamic        whether blocks draw tiles from the counter at counter_at()
#pragma once

#include "cuda/device/attention/hopper/tiles.cuh"

namespace sednn::gpu::device::attention {

struct alignas(16) Unit {
  int batch, first_row, blocks, first_block;
};

// One of the sections of `size` into which `total` things are cut. The first is
// the short one, since the last must be long enough to end evenly.
struct Section {
  DEVICE Section(int from_end, int total, int size)
      : from_end(from_end),
        start(max(total - (from_end + 1) * size, 0)),
        count(total - from_end * size - start) {}
  DEVICE static Section Of(int index, int total, int size) {
    return Section(u32(total - 1 - index) / size, total, size);
  }

  int from_end, start, count;
};

// Without a plan, a section holds whole samples or a part of one, and later
// queries and earlier keys count as the longer tiles.
template <class P>
DEVICE Unit UnitByRule(const P& p, const Section& units, int rank) {
  const u32 tiles =
      DivideUp(P::kOwnsKeys ? p.keys() : p.queries(), kTileRows<P>);
  const u32 samples = max(units.count / tiles, 1U);
  const u32 slot = units.start + rank % samples * tiles + rank / samples;
  const int tile = P::kOwnsKeys ? slot % tiles : tiles - 1 - slot % tiles;
  return {int(slot / tiles), tile * kTileRows<P>};
}

// False for an empty slot of a packed batch.
template <class P>
DEVICE bool FindTile(const P& p, int index, Tile& tile) {
  const int total = p.units();
  const Section heads =
      Section::Of(u32(index) / total, kTileHeads<P>, p.section_heads());
  const u32 within = index - heads.start * total;
  const int head = heads.start + within % heads.count;
  const Section units =
      Section::Of(within / heads.count, total, p.section_units());
  int rank = within / heads.count - units.start;
  // Dealt in a fixed order, lengths even out only if they change gradually.
  const int later =
      heads.from_end * DivideUp(total, p.section_units()) + units.from_end;
  if (!P::kDynamic && later % 2 == 1) rank = units.count - 1 - rank;
  Unit unit;
  if constexpr (P::kOrdered) {
    const Unit* const order = p.template Workspace<Unit>(p.order_at());
    unit = order[head % P::kListHeads * total + units.start + rank];
    if (unit.blocks == Tile::kNone) return false;
  } else {
    unit = UnitByRule(p, units, rank);
  }
  const Sample s = p.SampleAt(unit.batch);
  if constexpr (!P::kOrdered) {
    const BlockRange reach = ReachOf(p, s, unit.first_row);
    unit.blocks = reach.count, unit.first_block = reach.first;
  }
  tile = {s, head, unit.first_row, unit.blocks, unit.first_block};
  return true;
}

// One thread runs this, and passes the tiles on through a ring. Without a
// counter, the grid's blocks take turns, forth and back. With one, a block
// draws its next tile when `wanted` says that it is nearly through the last.
template <class P, class TileRing, class WantedRing>
DEVICE void ScheduleTiles(const P& p, TileRing tiles, WantedRing wanted) {
  const int total = p.units() * kTileHeads<P>;
  int index = blockIdx.x;
  ROLLED
  for (int round = 1;; ++round) {
    tiles.AwaitEmpty();
    Tile& tile = *static_cast<Tile*>(SharedPointer(tiles.address()));
    if (index >= total) {
      tile.blocks = Tile::kNone;
      return Arrive(tiles.full());
    }
    if (FindTile(p, index, tile)) {
      Arrive(tiles.Next().full());
      if (P::kDynamic) wanted.Next().AwaitFull();
    }
    if constexpr (P::kDynamic) {
      index =
          gridDim.x + atomicAdd(p.template Workspace<int>(p.counter_at()), 1);
    } else {
      index = round * gridDim.x +
              (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }
  }
}

}  // namespace sednn::gpu::device::attention
