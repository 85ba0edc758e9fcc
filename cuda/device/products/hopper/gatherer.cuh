// Hopper's copy engine cannot pick rows, so two warps load an a that is
// gathered. The problem has:
//
//   SourceRow(row)     which row of the source it is, or -1 for zeros
//   Source(row)        its address
#pragma once

#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/products/hopper/tiles.cuh"

namespace sednn::gpu::device::products {

// A thread copies one 16-byte word of every eighth row.
template <class P>
class Gatherer : Rings<P> {
 public:
  DEVICE Gatherer(const P& p, u32 thread) : p_(p), thread_(thread) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      if (tile.steps == Tile::kNone) break;
      // Each thread keeps its own. Shuffles would wait behind the copies.
      int sources[kCopies];
      UNROLL
      for (int n = 0; n < kCopies; ++n) {
        const int row = tile.row + 8 * n + thread_ / 8;
        sources[n] = Opaque(p_.SourceRow(min(row, int(p_.rows()) - 1)));
      }
      const int first = tile.first_step * R::kStepDepth + thread_ % 8 * kWord;
      ROLLED
      for (int k = first; k < first + tile.steps * R::kStepDepth;
           k += R::kStepDepth)
        LoadStep(sources, k);
    }
    CommitCopies();
    AwaitCopies<0>();
  }

 private:
  using R = Rings<P>;
  static constexpr int kCopies = R::kRows / 8;
  static constexpr int kWord = R::kStepDepth / 8;  // In elements.

  DEVICE void LoadStep(int (&sources)[kCopies], int k) {
    const auto at = this->operands.Next();
    const u32 row = thread_ / 8;
    const u32 to =
        at.address() + row * kPanelRowBytes + (thread_ % 8 ^ row) * 16;
    at.AwaitEmpty();
    UNROLL
    for (int n = 0; n < kCopies; ++n) {
      // Otherwise the compiler keeps all addresses, and has no room for them.
      sources[n] = Opaque(sources[n]);
      CopyAsync<16>(to + 8 * n * kPanelRowBytes, p_.Source(sources[n]) + k,
                    sources[n] >= 0 && k < p_.depth());
    }
    ArriveAfterCopies(at.full());
  }

  const P& p_;
  const u32 thread_;
};

}  // namespace sednn::gpu::device::products
