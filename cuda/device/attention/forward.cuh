// Attention's forward: an online softmax over keys that arrive a tile at a
// time. FP8 rounds the final probabilities, so it finds their sums in a round
// of its own.
#pragma once

#include "cuda/device/attention/tiles.cuh"

namespace sednn::gpu::device::attention {

// Of a lane's two rows, `top` is the largest score, and `total` the sum of the
// exponentials relative to it.
template <class P, class T>
DEVICE void StoreStatistics(const P& p, const Owned<P>& own, T (&top)[2],
                            T (&total)[2]) {
  const Sample& s = own.sample;
  const int h = own.rows.head;
  UNROLL
  for (int r = 0; r < 2; ++r) {
    const int i = own.rows.first + OwnRow(2 * r);
    if (own.column != 0 || threadIdx.x % 4 != 0 || i >= own.stored) continue;
    // Padding has no sink.
    if (i >= s.queries) top[r] = MinusInfinity(), total[r] = 0;
    if (auto* to = p.lse().at(s, h, i))
      *to = SoftmaxShift(top[r]) + log(total[r]);
    if (auto* to = p.row_max().at(s, h, i)) *to = top[r];
    if (auto* to = p.row_sum().at(s, h, i)) *to = total[r];
  }
}

template <class P, class T>
DEVICE void ScaleRows(Sums<P>& sums, const T (&factor)[2]) {
  UNROLL
  for (int chunk = 0; chunk < P::kChunksPerSlice; ++chunk) {
    FOR_EACH_ELEMENT(sums[chunk], n, e) sums[chunk][n][e] *= factor[e / 2];
  }
}

template <class P>
DEVICE void Forward(const P& p) {
  using T = typename P::T;
  __shared__ SharedTiles<P> shared;
  const Owned<P> own(p);
  if (own.empty()) return;
  const Sample& s = own.sample;
  const int h = own.rows.head, i0 = own.rows.first;
  const Reach<P> reach(s, i0);
  const auto greater = [](T a, T b) {
    return P::kStoresMax ? MaxOrNan(a, b) : fmax(a, b);
  };
  const T sink = p.Sink(h), scale_s = p.scale_s();
  T top[2] = {sink, sink}, total[2], inverse[2];
  total[0] = total[1] =
      threadIdx.x % 4 == 0 ? exp(sink - SoftmaxShift(sink)) : 0;
  T largest = 0;
  Sums<P> sums = {};
  bool fresh = true;

  UNROLL
  for (int round = 0; round <= P::kFp8; ++round) {
    for (int j0 = reach.begin; j0 < reach.end; j0 += P::kOthers) {
      if (!p.InBlock(s.batch, h, i0 / kMaskBlock, j0 / kMaskBlock)) continue;
      const Span keys = {h, j0, s.keys};
      const bool whole = Sees<P>(s, i0, j0 + P::kOthers - 1) &&
                         Sees<P>(s, i0 + kOwnRows - 1, j0);
      Scores<P> x;
      Dots<P>(x, shared.own[0], shared.other, s, p.q(), own.rows, p.k(), keys,
              fresh);
      fresh = false;
      FOR_EACH_ELEMENT(x, n, e) {
        const int i = i0 + OwnRow(e), j = j0 + Column(n, e);
        x[n][e] = whole || Sees<P>(s, i, j) ? p.Score(s.batch, h, i, j, x[n][e])
                                            : MinusInfinity();
      }
      const auto weight = [&](int n, int e) {
        return Exp<P>(x[n][e] - SoftmaxShift(top[e / 2]));
      };
      if (round == 0) {
        T factor[2] = {top[0], top[1]};
        FOR_EACH_ELEMENT(x, n, e) top[e / 2] = greater(top[e / 2], x[n][e]);
        UNROLL
        for (int r = 0; r < 2; ++r) {
          top[r] = AlongRow(top[r], greater);
          total[r] *= factor[r] = Exp<P>(factor[r] - SoftmaxShift(top[r]));
        }
        FOR_EACH_ELEMENT(x, n, e) total[e / 2] += x[n][e] = weight(n, e);
        if (P::kFp8) continue;
        ScaleRows<P>(sums, factor);
      }
      Scores<P> keep;
      if constexpr (P::kDropout) {
        Draw(keep, [&](int n, int e) {
          const int i = i0 + OwnRow(e), j = j0 + Column(n, e);
          return Sees<P>(s, i, j) ? T(p.Kept(s.batch, h, i, j)) : 1;
        });
      }
      FOR_EACH_ELEMENT(x, n, e) {
        if constexpr (P::kFp8) x[n][e] = weight(n, e) * inverse[e / 2];
        if constexpr (P::kDropout) x[n][e] *= keep[n][e];
        if constexpr (P::kFp8) {
          largest = MaxOrNan(largest, fabs(x[n][e]));
          x[n][e] = Round<typename P::Probability>(x[n][e] * scale_s);
        }
      }
      Mix<P, false>(sums, x, shared.other, s, p.v(), keys, own.column);
    }
    UNROLL
    for (int r = 0; r < 2 && round == 0; ++r) {
      total[r] = AlongRow(total[r], Plus());
      inverse[r] = total[r] == 0 ? 1 : 1 / total[r];
    }
  }
  if constexpr (!P::kFp8) ScaleRows<P>(sums, inverse);
  StoreSums<P>(sums, p.o(), own, p.descale_s() * p.descale_v(), p.scale_o(),
               p.amax_o());
  RaiseAmax(p.amax_s(), largest);
  StoreStatistics(p, own, top, total);
}

}  // namespace sednn::gpu::device::attention
