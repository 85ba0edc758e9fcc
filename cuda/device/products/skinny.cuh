// Products of a few rows by weights that are read once, at the speed of memory.
//
// A block takes some columns of the result, and its warps split the depth. The
// weights go from memory straight to registers, 16 bytes for each lane, and are
// the tall operand of `Mma`. That takes the depth in any order, so long as both
// operands agree. Bands are as in hopper/tiles.cuh. The problem has:
//
//   Element, Stored           the types of a, and of the weights in memory
//   kBands, kProducts, kWarps
//   kColumnTiles, kRowTiles   of 16 columns of each product, and of 8 rows
//   kBatch                    how many vectors of a column a lane loads at once
//   kEarlyBatches             so many are fetched while the last kernel ends
//   kStaged                   whether a is computed, by StageRow(row, to)
//   rows(), columns(band), depth(), LoadA(row, k)
//   Weights(band, product, column)        the address of a column
//   Scale(Constant<band>, Constant<product>, column, k, pairs)
//   Finish(Constant<band>, row, column, sums[kProducts][1])
#pragma once

#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/isa/mma.cuh"
#include "cuda/device/products/weights.cuh"

namespace sednn::gpu::device {
namespace products {

template <class P, int Band>
class SkinnyBlock {
 public:
  DEVICE SkinnyBlock(const P& p, Constant<Band>, int column)
      : p_(p), column_(column) {}

  DEVICE void Run() {
    int first = threadIdx.x / kWarp * kOfWarp;
    // A prefetch is safe even if the kernel before this one writes the weights.
    UNROLL
    for (int n = 0; n < P::kEarlyBatches; ++n) {
      ForEachVector(first + n * P::kWarps * kOfWarp,
                    [](const char* from, int, int) { PrefetchSector(from); });
    }
    ReleaseNextKernel();
    AwaitPreviousKernel();
    Batch next = LoadBatch(first);
    if constexpr (P::kStaged) {
      ROLLED
      for (int row = 0; row < p_.rows(); ++row) p_.StageRow(row, Staged(row));
      __syncthreads();
    }
    ROLLED
    for (; first < p_.depth(); first += P::kWarps * kOfWarp) {
      const Batch batch = next;
      if (first + P::kWarps * kOfWarp < p_.depth())
        next = LoadBatch(first + P::kWarps * kOfWarp);
      if (p_.depth() % kOfWarp == 0 || first + kOfWarp <= p_.depth()) {
        MultiplyBatch<true>(batch, first);
      } else {
        MultiplyBatch<false>(batch, first);
      }
    }
    Finish();
  }

 private:
  using Element = typename P::Element;
  using Stored = typename P::Stored;
  static constexpr int kVector = kWeightsOfVector<Stored>;
  static constexpr int kChunk = 4 * kVector;  // Of the depth, for one load.
  static constexpr int kColumns = 16 * P::kColumnTiles;
  static constexpr int kTiles = P::kProducts * P::kColumnTiles;
  static constexpr int kSumsPitch = 16 * kTiles + 4;
  static constexpr int kOfWarp = P::kBatch * kChunk;

  // A warp loads the next while it multiplies one.
  struct Batch {
    u32 words[P::kBatch][kTiles][2][4];
  };

  // Past the edges, the last column and the last row stand in.
  DEVICE int ColumnAt(int n) const {
    return min(column_ + n, int(p_.columns(Band)) - 1);
  }
  DEVICE int LaneColumn(int tile, int half) const {
    return ColumnAt(tile % P::kColumnTiles * 16 + 8 * half + Lane() / 4);
  }

  // The warps' sums come first in shared memory.
  DEVICE f32* SumsOf(int warp, int row) const {
    return reinterpret_cast<f32*>(DynamicShared()) +
           (row * P::kWarps + warp) * kSumsPitch;
  }
  DEVICE Element* Staged(int row) const {
    return reinterpret_cast<Element*>(SumsOf(0, p_.rows())) + row * p_.depth();
  }

  DEVICE static int LaneK(int first, int n) {
    return first + n * kChunk + Lane() % 4 * kVector;
  }
  DEVICE int Valid(int k) const { return min(k, int(p_.depth()) - kVector); }

  // Calls visit(address, vector of the batch, column of the lane).
  template <class Visit>
  DEVICE void ForEachVector(int first, Visit visit) const {
    UNROLL
    for (int i = 0; i < 2 * kTiles; ++i) {
      const char* const column =
          p_.Weights(Band, i / 2 / P::kColumnTiles, LaneColumn(i / 2, i % 2));
      UNROLL
      for (int n = 0; n < P::kBatch; ++n)
        visit(column + u32(Valid(LaneK(first, n))) / kVector * 16, n, i);
    }
  }

  DEVICE Batch LoadBatch(int first) const {
    Batch batch;
    ForEachVector(first, [&](const char* from, int n, int i) {
      LoadOnce(batch.words[n][i / 2][i % 2], from);
    });
    return batch;
  }

  template <bool Whole>
  DEVICE void MultiplyBatch(const Batch& batch, int first) {
    UNROLL
    for (int n = 0; n < P::kBatch; ++n) {
      const int k = LaneK(first, n);
      MultiplyChunk(batch.words[n], Whole ? k : Valid(k),
                    Whole || k < p_.depth());
    }
  }

  template <int N>
  DEVICE static void KeepIf(bool exists, u32 (&pairs)[N]) {
    UNROLL
    for (int n = 0; n < N; ++n) pairs[n] = exists ? pairs[n] : 0;
  }

  DEVICE void MultiplyChunk(const u32 (&words)[kTiles][2][4], int k,
                            bool exists) {
    u32 w[kTiles][2][kVector / 2];
    UNROLL
    for (int i = 0; i < 2 * kTiles; ++i) {
      auto& pairs = w[i / 2][i % 2];
      DecodeWeights<Element, Stored>(words[i / 2][i % 2], pairs);
      WithConstant<P::kProducts>(i / 2 / P::kColumnTiles, [&](auto product) {
        p_.Scale(Constant<Band>(), product, LaneColumn(i / 2, i % 2), k, pairs);
      });
      KeepIf(exists, pairs);
    }
    UNROLL
    for (int r = 0; r < P::kRowTiles; ++r) {
      const int row = min(8 * r + Lane() / 4, int(p_.rows()) - 1);
      u32 a[kVector / 2];
      if constexpr (P::kStaged) {
        PairLikeWeights<Stored>(Load<kVector>(Staged(row) + k), a);
      } else {
        PairLikeWeights<Stored>(p_.LoadA(row, k), a);
      }
      KeepIf(exists, a);
      UNROLL
      for (int n = 0; n < kVector / 2; n += 2) {
        UNROLL
        for (int t = 0; t < kTiles; ++t) {
          Mma<Element>(sums_[t][r],
                       {w[t][0][n], w[t][1][n], w[t][0][n + 1], w[t][1][n + 1]},
                       a[n], a[n + 1]);
        }
      }
    }
  }

  DEVICE void Finish() const {
    UNROLL
    for (int i = 0; i < kTiles * P::kRowTiles * 4; ++i) {
      const int t = i / 4 / P::kRowTiles, r = i / 4 % P::kRowTiles;
      const int row = 8 * r + Lane() % 4 * 2 + i % 2;
      if (row >= p_.rows()) continue;
      SumsOf(threadIdx.x / kWarp, row)[16 * t + i % 4 / 2 * 8 + Lane() / 4] =
          sums_[t][r][i % 4];
    }
    __syncthreads();
    ROLLED
    for (int i = threadIdx.x; i < p_.rows() * kColumns;
         i += P::kWarps * kWarp) {
      const int row = i / kColumns, n = i % kColumns;
      if (column_ + n >= p_.columns(Band)) continue;
      f32 totals[P::kProducts][1] = {};
      UNROLL
      for (int j = 0; j < P::kProducts * P::kWarps; ++j) {
        const int product = j / P::kWarps;
        totals[product][0] +=
            SumsOf(j % P::kWarps, row)[product * kColumns + n];
      }
      p_.Finish(Constant<Band>(), row, column_ + n, totals);
    }
  }

  const P& p_;
  const int column_;
  f32 sums_[kTiles][P::kRowTiles][4] = {};
};

}  // namespace products

template <class P>
DEVICE void SkinnyProduct(const P& p) {
  constexpr u32 kColumns = 16 * P::kColumnTiles;
  int band = 0, column = blockIdx.x * kColumns;
  while (band + 1 < P::kBands && column >= p.columns(band))
    column -= (u32(p.columns(band++)) + kColumns - 1) / kColumns * kColumns;
  WithConstant<P::kBands>(
      band, [&](auto which) { products::SkinnyBlock(p, which, column).Run(); });
}

}  // namespace sednn::gpu::device
