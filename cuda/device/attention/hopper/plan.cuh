// The kernel that plans from data: it lists the blocks that each tile visits,
// and sorts the units of each section. A block takes one section of one head.
#pragma once

#include "cuda/device/attention/hopper/masks.cuh"
#include "cuda/device/attention/hopper/schedule.cuh"

namespace sednn::gpu::device::attention {

// Also the most units that a section may have.
inline constexpr int kPlanThreads = 512;

// Sets `visited` if the masks leave a tile something to see in that block.
template <class P>
DEVICE Block ClassifyBlock(const P& p, const Run& run, int head, int index,
                           bool& visited) {
  const int first = index * P::kColumns / kSquare;
  const int last = ((index + 1) * P::kColumns - 1) / kSquare;
  int masked = 0;
  visited = P::kVisitsAll;
  for (int h = 0; h < (P::kMaskHeads ? kVisitedHeads<P> : 1); ++h) {
    const MaskPlane<P> plane(p, run.sample.batch, head * kVisitedHeads<P> + h);
    UNROLL
    for (int group = 0; group < P::kGroups; ++group) {
      const int own = run.first_row / kSquare + group;
      UNROLL
      for (int n = 0; n < (P::kColumns > kSquare ? 2 : 1); ++n) {
        const int other = n == 0 ? first : last;
        const int kind =
            P::kOwnsKeys ? plane.Kind(other, own) : plane.Kind(own, other);
        visited |= (kind & kSomeVisible) != 0;
        masked |= (kind & kSomeHidden ? 1 : 0) << group;
      }
    }
  }
  return Block::At(index, masked);
}

// To list blocks, a warp calls it together.
template <class P>
DEVICE Unit PlanUnit(const P& p, int head, int slot) {
  const Run run = RunInSlot<kTileRows<P>, P::kOwnsKeys>(p, slot);
  if (!run.exists) return {.blocks = Tile::kNone};
  const BlockRange reach = ReachOf(p, run.sample, run.first_row);
  Unit unit = {run.sample.batch, run.first_row, reach.count, reach.first};
  if constexpr (P::kListsBlocks) {
    const int most =
        DivideUp(P::kOwnsKeys ? p.queries() : p.keys(), P::kColumns);
    unit.first_block = (head * p.units() + slot) * most;
    unit.blocks = 0;
    Block* const list =
        p.template Workspace<Block>(p.lists_at()) + unit.first_block;
    for (int n = Lane(); n - Lane() < reach.count; n += kWarp) {
      bool visited;
      const Block block = ClassifyBlock(p, run, head, reach.first + n, visited);
      visited &= n < reach.count;
      const u32 all = __ballot_sync(kWholeWarp, visited);
      if (visited)
        list[unit.blocks + __popc(all & ((1U << Lane()) - 1))] = block;
      unit.blocks += __popc(all);
    }
  }
  return unit;
}

template <class P>
DEVICE void PlanTiles(const P& p) {
  AwaitPreviousKernel();
  ReleaseNextKernel();
  if (P::kDynamic && blockIdx.x == 0 && threadIdx.x == 0)
    *p.template Workspace<int>(p.counter_at()) = 0;
  const int head = blockIdx.x % P::kListHeads;
  const Section section(blockIdx.x / P::kListHeads, p.units(),
                        p.section_units());
  __shared__ Unit units[kPlanThreads];
  constexpr int kTeam = P::kListsBlocks ? kWarp : 1;
  for (int n = threadIdx.x / kTeam; n < section.count;
       n += kPlanThreads / kTeam) {
    const Unit unit = PlanUnit(p, head, section.start + n);
    if (threadIdx.x % kTeam == 0) units[n] = unit;
  }
  __syncthreads();
  const int n = threadIdx.x;
  if (n >= section.count) return;
  // Equal units keep their order, so that those of a sample run together.
  int rank = 0;
  for (int other = 0; other < section.count; ++other)
    rank += units[other].blocks + (other < n) > units[n].blocks;
  p.template Workspace<Unit>(
      p.order_at())[head * p.units() + section.start + rank] = units[n];
}

}  // namespace sednn::gpu::device::attention
