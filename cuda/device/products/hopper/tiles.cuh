// What the warps of Hopper's product kernel share: the problem, its tiles, and
// the rings between the warps.
//
// All products multiply the same a. A band is one product, or two whose results
// meet in the epilogue, as in a gate. The problem has:
//
//   A, B, kMajorA, kMajorB    the operands' types and layouts
//   Staged                    the type in which sums wait for the epilogue
//   kGrouping, kBands, kProducts (of a band), kBatchedA, kBatchedB
//   kMultipliers, kFinishers  warpgroups; a multiplier has 64 rows of a tile
//   kColumns                  of a tile, which a band's products share equally
//   kCluster                  blocks on neighbouring rows that share loads of b
//   kSlots, kStages, kSharedBytes, and the registers of each kind of warp
//   kSplit, parts()           whether blocks split the depth, and into how many
//   kScaled                   whether each step of FP8 has scales; if so,
//                             ScaleA(batch, row, k), ScaleB(batch, column, k)
//   batches(), rows(), columns(band), depth(), a(), b(band, product)
//   groups(), Offset(group), weights()
//   kGathers                  whether gatherer.cuh loads a, in place of a()
//   PrefetchRow(batch, row, column, count)     of what the epilogue reads
//   Finish(Constant<band>, batch, row, column, sums[kProducts][kFinishLanes],
//          partials, counts, staged_row)      a repeated vector does not count
//   kShifted                  whether rows are odd; if so, it has these two:
//   pitch(), FinishShifted(row, row * pitch + column, sums[1][8])
#pragma once

#include "cuda/device/hopper/panels.cuh"

namespace sednn::gpu::device::products {

// What the groups of a mixture of experts divide: a's rows, or for the gradient
// in the weights, the depth.
enum Grouping { kNoGroups, kGroupedRows, kGroupedDepth };

// Operands come in strips of 64 rows or columns by one step of the depth.
inline constexpr int kStrip = 64;
inline constexpr int kStripBytes = kStrip * kPanelRowBytes;

struct alignas(16) Tile {
  static constexpr int kNone = -1;  // As `steps`, after the last tile.

  int band, batch, part;
  int row, row_end, column;
  int first_step, steps;
  int group_start, group_length;  // With `kGroupedDepth`.
};

// A step loads one buffer of `Operands`. A buffer of `Stages` holds half of a
// tile's sums: 8 of each warp's 16 rows.
template <class P>
struct Rings {
  static constexpr int kRows = P::kMultipliers * kGroupRows;
  static constexpr int kResultColumns = P::kColumns / P::kProducts;
  static constexpr int kStepDepth = kPanelRowBytes / sizeof(typename P::A);
  static constexpr int kBytesOfA = P::kMultipliers * kStripBytes;
  static constexpr int kBytesOfB = P::kColumns / kStrip * kStripBytes;
  // The padding spreads the rows over the banks.
  static constexpr int kStagePitch =
      (P::kColumns + 8) * sizeof(typename P::Staged);
  static constexpr int kGathering = P::kGathers ? 2 * kWarp : 0;  // Threads.
  static constexpr int kBarriersAt = P::kSharedBytes - 512;

  using Operands = Ring<P::kSlots, kBytesOfA + kBytesOfB, 0, kBarriersAt>;
  using Stages = Operands::template Then<P::kStages, kRows / 2 * kStagePitch>;
  using Tiles = Stages::template Then<4, sizeof(Tile)>;
  static_assert(Tiles::kEnd <= kBarriersAt &&
                Tiles::kBarriersEnd <= P::kSharedBytes);

  DEVICE static void Init() {
    constexpr int kMultiplying = P::kMultipliers * kWarpgroup;
    constexpr int kFinishing = P::kFinishers * kWarpgroup;
    Operands::Init(1 + kGathering, kMultiplying / kWarp * P::kCluster);
    Stages::Init(kMultiplying, kFinishing);
    Tiles::Init(1, kMultiplying + kFinishing + kGathering + 1);
    PublishToAsyncReaders();
  }

  DEVICE Tile NextTile() {
    const Tiles at = tiles.Next();
    at.AwaitFull();
    const Tile tile = *static_cast<const Tile*>(SharedPointer(at.address()));
    at.ReleaseAsThread();
    return tile;
  }

  Operands operands;
  Stages stages;
  Tiles tiles;
};

}  // namespace sednn::gpu::device::products
