// The kernel that runs before attention's own, and writes what they leave out.
// If it clears rows, its blocks are a multiple of the samples.
#pragma once

#include "cuda/device/attention/problem.cuh"

namespace sednn::gpu::device::attention {

// Fills rows [from, to) of all heads. The block does one of `parts` shares.
template <class P, class R, class Value>
DEVICE void Fill(R rows, const Sample& s, i64 from, i64 to, Value value,
                 i64 part, i64 parts) {
  constexpr int kWarps = kThreads / kWarp;
  for (i64 n = part * kWarps + threadIdx.x / kWarp; n < (to - from) * R::kHeads;
       n += parts * kWarps) {
    const int head = n % R::kHeads * (P::kHeads / R::kHeads);
    auto* const row = rows.at(s, head, from + n / R::kHeads);
    for (int c = threadIdx.x % kWarp; c < R::kWidth; c += kWarp)
      Set(row[c * R::kStep], typename P::T(value(head)));
  }
}

// How the rows of one result are cleared.
struct Clearing {
  bool per_key;    // Or per query.
  bool logarithm;  // An unused row then holds -inf, and not 0.
  bool packed;
  bool empty_samples;  // No later kernel writes one without keys or queries.
};

// The result has `length` rows in each sample, or if it is packed, in all.
template <class P, class R>
DEVICE void ClearRows(const P& p, R rows, Clearing how, i64 length) {
  const auto start = [&](const Sample& s) {
    return how.per_key ? s.first_key : s.first_query;
  };
  const auto room = [&](const Sample& s) {
    return how.per_key ? s.key_room : s.query_room;
  };
  const auto unused = [&](int) { return how.logarithm ? MinusInfinity() : 0; };
  const Sample s = p.SampleAt(blockIdx.x % p.batch());
  const int used = how.per_key ? s.keys : s.queries;
  const int part = blockIdx.x / p.batch(), parts = gridDim.x / p.batch();
  if (how.packed) {
    const Sample first = p.SampleAt(0), last = p.SampleAt(p.batch() - 1);
    Fill<P>(rows, s, used, room(s), unused, part, parts);
    Fill<P>(rows, first, -start(first), 0, unused, blockIdx.x, gridDim.x);
    Fill<P>(rows, last, room(last), length - start(last), unused, blockIdx.x,
            gridDim.x);
  }
  if (!how.empty_samples || (s.keys > 0 && s.queries > 0)) return;
  const auto blind = [&](int head) { return how.logarithm ? p.Sink(head) : 0; };
  Fill<P>(rows, s, 0, used, blind, part, parts);
  if (!how.packed) Fill<P>(rows, s, used, length, unused, part, parts);
}

// `StoreTerms` writes whole tensors, and `ClearResults` calls `ClearRows`.
template <class P>
DEVICE void Prologue(const P& p) {
  p.StoreTerms();
  p.ClearResults();
}

}  // namespace sednn::gpu::device::attention
