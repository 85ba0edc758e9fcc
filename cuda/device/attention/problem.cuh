// What the attention kernels know of an op. cuda/codegen/attention/writer.h
// writes a struct `P` for each, with these members:
//
//   T                      the type of scores and sums
//   Element                that of tiles; for FP8, f16
//   Probability, Gradient  what FP8 rounds the weights to, in each direction
//   kHeads, kBottomRight, kWindow, kLookahead, kPackedQueries, kPackedKeys,
//   kDropout, kFp8, kStoresMax
//   batch(), queries(), keys(), SampleAt(sample), Sink(head)
//   scale(), and FP8's scale_o(), descale_q() and so on
//   amax_o() and so on     where each goes, or null
//   q(), k(), v(), o(), lse(), row_max(), row_sum(), d_o(), dq(), dk(), dv(),
//   delta()                the `Rows` of each tensor that the op has
//
// The kernels that compute scores also need, of (sample, head, query, key):
//
//   Score(..., product), Slope(..., product)   the score, and its derivative
//   Kept(...)                                  dropout's factor
//   InBlock(...)                               the block mask, in its blocks
#pragma once

#include "cuda/device/convert.cuh"

namespace sednn::gpu::device::attention {

inline constexpr int kThreads = 128;
inline constexpr int kMaskBlock = 128;

// Where a sample's rows start in a packed tensor, how many it has room for, and
// how many it has.
struct Sample {
  int batch;
  int first_query, query_room, queries;
  int first_key, key_room, keys;
};

// The key on the diagonal of query 0.
template <class P>
DEVICE int Diagonal(const Sample& s) {
  return P::kBottomRight ? s.keys - s.queries : 0;
}

template <class P>
DEVICE bool Sees(const Sample& s, int query, int key) {
  const int distance = key - query - Diagonal<P>(s);
  return query < s.queries && key < s.keys && distance <= P::kLookahead &&
         distance > -P::kWindow;
}

// `at(sample, query head, row)` gives a row's address, or null if there is
// none. `Wide` rows are of `Element`s, in whole 16-byte words.
template <int Heads, int Width, i64 Step, bool Wide, class At>
struct Rows {
  static constexpr int kHeads = Heads, kWidth = Width;
  static constexpr i64 kStep = Step;
  static constexpr bool kWide = Wide;
  At at;
};

template <int Heads, int Width, i64 Step, bool Wide, class At>
DEVICE auto MakeRows(At at) {
  return Rows<Heads, Width, Step, Wide, At>{at};
}

}  // namespace sednn::gpu::device::attention
