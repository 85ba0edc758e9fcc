// What a backward keeps for each query in its workspace, and the two small
// kernels that start and finish that. The problem also has:
//
//   kTermRows, term_slots()   queries are padded to runs of this many
//   terms_at()                of each two queries: their lse, then their do·o
//   kDqColumns, dq_sums_at()  dq in f32, if that is summed by atomic additions
//   kKeepsDelta               whether `delta()` wants do·o as well
#pragma once

#include "cuda/device/attention/hopper/tiles.cuh"
#include "cuda/device/formulas.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device::attention {

// Each takes 64 queries of a head.
inline constexpr int kRowThreads = 256;

template <class P>
DEVICE i64 PaddedRow(const P& p, const Sample& s, int head, int query) {
  const i64 slot =
      i64(head) * p.term_slots() + FirstSlotOf<P::kTermRows, false>(p, s);
  return slot * P::kTermRows + query;
}

// The query's lse. Its do·o lies two numbers later.
template <class P>
DEVICE f32* RowTermsAt(const P& p, const Sample& s, int head, int query) {
  return p.template Workspace<f32>(p.terms_at()) +
         2 * PaddedRow(p, s, head, query & ~1) + query % 2;
}

// The sums of 16 queries from this one on, in the order of `Staging::Add`.
template <class P>
DEVICE f32* DqSumsAt(const P& p, const Sample& s, int head, int query) {
  return p.template Workspace<f32>(p.dq_sums_at()) +
         PaddedRow(p, s, head, query) * P::kDqColumns;
}

// Neighbouring blocks take the heads of the same queries.
template <class P>
DEVICE Run RowsOfBlock(const P& p) {
  constexpr int kParts = P::kTermRows / kGroupRows;
  const int n = blockIdx.x / P::kHeads;
  Run run = RunInSlot<P::kTermRows, false>(p, n / kParts);
  run.first_row += n % kParts * kGroupRows;
  return run;
}

template <class P>
DEVICE void StartRows(const P& p) {
  AwaitPreviousKernel();
  ReleaseNextKernel();
  const auto [s, first_row, exists] = RowsOfBlock(p);
  if (!exists) return;
  const int h = blockIdx.x % P::kHeads, query = first_row + threadIdx.x / 4;
  f32 lse = 0, delta = 0;
  if (query < s.queries) {
    constexpr int kWidth = decltype(p.o())::kWidth;
    lse = SoftmaxShift(f32(Widen(*p.lse().at(s, h, query))));
    UNROLL
    for (int first = 0; first < kWidth; first += 32) {
      const int column = first + threadIdx.x % 4 * 8;
      if (column >= kWidth) break;
      f32 o[8], d_o[8];
      Unpack(Load<8>(p.o().at(s, h, query) + column), o);
      Unpack(Load<8>(p.d_o().at(s, h, query) + column), d_o);
      UNROLL
      for (int i = 0; i < 8; ++i) delta += o[i] * d_o[i];
    }
  }
  delta = ReduceOverLanes(delta, Plus(), 1, 4);
  if (threadIdx.x % 4 == 0) {
    f32* const terms = RowTermsAt(p, s, h, query);
    terms[0] = P::kModifiesScores ? lse : lse * kLog2E;
    // The gradients get dropout's factor only as they are stored.
    terms[2] = delta / P::kDropoutFactor;
    if constexpr (P::kKeepsDelta) {
      if (query < s.queries) *p.delta().at(s, h, query) = delta;
    }
  }
  if constexpr (P::kDqColumns > 0) {
    f32* const sums = DqSumsAt(p, s, h, first_row);
    UNROLL
    for (int n = 0; n < kGroupRows * P::kDqColumns; n += 4 * kRowThreads)
      Store(sums + n + 4 * threadIdx.x, Vector<f32>{});
  }
}

// Scales and rounds the sums of dq. A thread takes what four lanes have added:
// eight columns of two rows.
template <class P>
DEVICE void FinishDq(const P& p) {
  AwaitPreviousKernel();
  ReleaseNextKernel();
  const auto [s, first_row, exists] = RowsOfBlock(p);
  if (!exists) return;
  constexpr int kWords = decltype(p.dq())::kWidth / 8;
  const int h = blockIdx.x % P::kHeads;
  const int stored = P::kPackedQueries ? s.queries : int(p.queries());
  const f32 factor = p.scale() * P::kDropoutFactor;
  UNROLL
  for (int first = 0; first < kGroupRows / 2 * kWords; first += kRowThreads) {
    const int n = first + threadIdx.x;
    if (n >= kGroupRows / 2 * kWords) break;
    const int word = n % kWords, row = n / kWords % 8;
    const int warp_row = first_row + n / kWords / 8 * kWarpRows;
    const f32* const from =
        DqSumsAt(p, s, h, warp_row) + (word * kWarp + 4 * row) * 4;
    f32 sums[4][4];
    UNROLL
    for (int lane = 0; lane < 4; ++lane)
      Unpack(Load<4>(from + 4 * lane), sums[lane]);
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int query = warp_row + row + 8 * half;
      f32 x[8];
      UNROLL
      for (int i = 0; i < 8; ++i)
        x[i] = query < s.queries ? sums[i / 2][2 * half + i % 2] * factor : 0;
      if (query < stored) Store(p.dq().at(s, h, query) + 8 * word, x);
    }
  }
}

}  // namespace sednn::gpu::device::attention
