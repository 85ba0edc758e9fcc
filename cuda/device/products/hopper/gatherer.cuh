// Hopper's copy engine cannot pick rows, so two warps load an a that is
// gathered. The problem has:
//
//   SourceRow(row)     which row of the source it is, or -1 for zeros
//   Source(row)        its address
#pragma once

#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/products/hopper/tiles.cuh"

namespace sednn::gpu::device::products {

template <class P>
class Gatherer : Rings<P> {
 public:
  DEVICE Gatherer(const P& p, int warp)
      : p_(p), first_row_(warp * kRows + Lane() / kWords) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      if (tile.steps == Tile::kNone) break;
      // Each lane keeps its own. Shuffles would wait behind the copies.
      int sources[kCopies];
      UNROLL
      for (int n = 0; n < kCopies; ++n) {
        const int row = tile.row + first_row_ + n * kRowsAtOnce;
        sources[n] = p_.SourceRow(min(row, int(p_.rows()) - 1));
      }
      ROLLED
      for (int step = 0; step < tile.steps; ++step)
        LoadStep(sources, (tile.first_step + step) * R::kStepDepth);
    }
    CommitCopies();
    AwaitCopies<0>();
  }

 private:
  using R = Rings<P>;
  static constexpr int kRows = R::kRows / 2;          // Of a warp.
  static constexpr int kWords = kPanelRowBytes / 16;  // Of a row.
  static constexpr int kRowsAtOnce = kWarp / kWords;
  static constexpr int kCopies = kRows / kRowsAtOnce;  // Of a lane, in a step.

  DEVICE void LoadStep(const int (&sources)[kCopies], int first) {
    const int word = Lane() % kWords;
    const int k = first + word * (R::kStepDepth / kWords);
    const auto at = this->operands.Next();
    at.AwaitEmpty();
    UNROLL
    for (int n = 0; n < kCopies; ++n) {
      const u32 row = first_row_ + n * kRowsAtOnce;
      // Otherwise the compiler keeps all addresses, and has no room for them.
      const int source = Opaque(sources[n]);
      CopyAsync<16>(
          at.address() + row * kPanelRowBytes + (word ^ (row % 8)) * 16,
          p_.Source(source) + k, source >= 0 && k < p_.depth());
    }
    ArriveAfterCopies(at.full());
  }

  const P& p_;
  const u32 first_row_;  // Of the lane, in a tile.
};

}  // namespace sednn::gpu::device::products
