// A batch of matrix products in tiles, without tensor cores. It exists to be
// right for any type and stride.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// A block of 256 threads computes 64 x 64 results, and a thread 4 x 4 of them.
// The problem `p` has:
//
//   T, Int                     the types of sums and of indices
//   rows(), columns(), depth()
//   LoadA(batch, row, k), LoadB(batch, k, column)
//   StoreResult(batch, row, column, sum)
//   kGrouped                   whether a batch is a group of rows; if so,
//   groups(), Offset(group)    where each starts. Batch 0 has those before all.
template <class Problem>
DEVICE void PlainProduct(const Problem& p) {
  using T = typename Problem::T;
  using Int = typename Problem::Int;
  constexpr int kTile = 64, kStep = 16, kLongSum = 1024;
  const Int rows = p.rows(), columns = p.columns(), depth = p.depth();
  const Int row_tiles = (rows + kTile - 1) / kTile;
  const Int column_tiles = (columns + kTile - 1) / kTile;
  const Int n0 = blockIdx.x % column_tiles * kTile;
  const Int m0 = blockIdx.x / column_tiles % row_tiles * kTile;
  const Int batch = blockIdx.x / column_tiles / row_tiles;
  const int x = threadIdx.x % kStep, y = threadIdx.x / kStep;

  i64 first = 0, end = rows;
  if constexpr (Problem::kGrouped) {
    if (batch > 0) first = p.Offset(batch - 1);
    for (Int g = batch; g < p.groups(); ++g) end = min(end, p.Offset(g));
  }
  if (m0 >= end || m0 + kTile <= first) return;

  __shared__ T a[kStep][kTile + 1], b[kStep][kTile + 1];
  T sums[16] = {}, totals[16] = {};
  for (Int k0 = 0; k0 < depth; k0 += kStep) {
    ROLLED
    for (int i = y; i < kTile; i += kStep) {
      const Int k = k0 + x;
      a[x][i] = k < depth && m0 + i < rows ? p.LoadA(batch, m0 + i, k) : T(0);
      b[x][i] =
          k < depth && n0 + i < columns ? p.LoadB(batch, k, n0 + i) : T(0);
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kStep; ++k) {
      UNROLL
      for (int i = 0; i < 16; ++i)
        sums[i] += a[k][y + i / 4 * kStep] * b[k][x + i % 4 * kStep];
    }
    __syncthreads();
    // Two levels keep a long sum accurate.
    if (depth > kLongSum && k0 % kLongSum == 0) {
      UNROLL
      for (int i = 0; i < 16; ++i) totals[i] += sums[i], sums[i] = 0;
    }
  }
  UNROLL
  for (int i = 0; i < 16; ++i) {
    const Int m = m0 + y + i / 4 * kStep, n = n0 + x + i % 4 * kStep;
    if (m >= first && m < end && n < columns)
      p.StoreResult(batch, m, n, totals[i] + sums[i]);
  }
}

}  // namespace sednn::gpu::device
