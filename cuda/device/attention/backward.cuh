// Attention's gradients, each in a kernel of its own that computes the scores
// again.
#pragma once

#include "cuda/device/attention/gradient_sums.cuh"
#include "cuda/device/attention/tiles.cuh"

namespace sednn::gpu::device::attention {

// Chooses between two `Rows`, whose types differ.
template <bool First, class A, class B>
DEVICE auto Pick(A a, B b) {
  if constexpr (First) {
    return a;
  } else {
    return b;
  }
}

// Gives one tile of what the pass sums: the probabilities for dv, the gradients
// of the scores for dbias, and those of the products for dq and dk. Returns the
// largest of the last, for FP8's amax.
template <class P, class T = typename P::T>
DEVICE T Weigh(const P& p, SharedTiles<P>& shared, Scores<P>& x,
               const Sample& s, int h, int i0, int j0, bool fresh) {
  constexpr bool kKeys = kOwnsKeys<P>;
  constexpr bool kOfValues = P::kPass == Pass::kDv;
  constexpr bool kOfProducts = P::kPass == Pass::kDq || P::kPass == Pass::kDk;
  const Span queries = {h, i0, s.queries}, keys = {h, j0, s.keys};
  const Span own = kKeys ? keys : queries, others = kKeys ? queries : keys;
  const auto row = [](int n, int e) {
    return kKeys ? Column(n, e) : OwnRow(e);
  };
  const auto key = [&](int n, int e) {
    return j0 + (kKeys ? OwnRow(e) : Column(n, e));
  };
  const bool whole = Sees<P>(s, i0, j0 + (kKeys ? kOwnRows : P::kOthers) - 1) &&
                     Sees<P>(s, i0 + (kKeys ? P::kOthers : kOwnRows) - 1, j0);
  __syncthreads();
  if (const int i = i0 + threadIdx.x;
      threadIdx.x < kOwnRows && i < s.queries && (fresh || kKeys)) {
    shared.lse[threadIdx.x] = SoftmaxShift(T(Widen(*p.lse().at(s, h, i))));
    if (!kOfValues) shared.delta[threadIdx.x] = *p.delta().at(s, h, i);
  }
  Scores<P> dp, keeps;
  if constexpr (P::kDropout) {
    Draw(keeps, [&](int n, int e) {
      const int i = i0 + row(n, e), j = key(n, e);
      return Sees<P>(s, i, j) ? T(p.Kept(s.batch, h, i, j)) : 1;
    });
  }
  if constexpr (!kOfValues) {
    Dots<P>(dp, shared.own[P::kOwnTiles - 1], shared.other, s,
            Pick<kKeys>(p.v(), p.d_o()), own, Pick<kKeys>(p.d_o(), p.v()),
            others, fresh);
  }
  Dots<P>(x, shared.own[0], shared.other, s, Pick<kKeys>(p.k(), p.q()), own,
          Pick<kKeys>(p.q(), p.k()), others, fresh);

  const T descale = p.descale_do() * p.descale_v(), scale = p.scale();
  const T fp8_scale = kOfValues ? p.scale_s() : p.scale_dp();
  T largest = 0;
  RunningSums<T, P::kPartials> sums;
  FOR_EACH_ELEMENT(x, n, e) {
    const int r = row(n, e), i = i0 + r, j = key(n, e);
    T weight = 0;
    if (whole || Sees<P>(s, i, j)) {
      const T keep = P::kDropout ? keeps[n][e] : 1;
      weight = Exp<P>(T(p.Score(s.batch, h, i, j, x[n][e]) - shared.lse[r]));
      const bool counts = weight != 0;
      weight *= kOfValues ? keep : dp[n][e] * descale * keep - shared.delta[r];
      if constexpr (P::kPartials > 0)
        sums.Add(p.Partials(s.batch, h, i, j, x[n][e]), weight, counts);
      if constexpr (kOfProducts) weight *= p.Slope(s.batch, h, i, j, x[n][e]);
    }
    if constexpr (P::kFp8 && kOfValues) {
      weight = Round<typename P::Probability>(weight * fp8_scale);
    } else if constexpr (P::kFp8 && kOfProducts) {
      largest = MaxOrNan(largest, fabs(weight * scale));
      weight = Round<typename P::Gradient>(weight * scale * fp8_scale);
    }
    x[n][e] = weight;
  }
  if constexpr (P::kPartials > 0) sums.Flush();
  return largest;
}

// dq, dk or dv.
template <class P>
DEVICE void Gradient(const P& p) {
  using T = typename P::T;
  constexpr bool kKeys = kOwnsKeys<P>, kOfValues = P::kPass == Pass::kDv;
  __shared__ SharedTiles<P> shared;
  const Owned<P> own(p);
  if (own.empty()) return;
  const Sample& s = own.sample;
  const Reach<P> reach(s, own.rows.first);
  const auto mixed = Pick<kOfValues>(p.d_o(), Pick<kKeys>(p.q(), p.k()));
  // Whether `Weigh` leaves those rows in shared memory.
  constexpr bool kStaged = !kOfValues && decltype(p.q())::kWidth <= P::kChunk;
  T largest = 0;
  Sums<P> sums = {};
  bool fresh = true;
  for (int h = own.rows.head; h < own.rows.head + P::kGroup; ++h) {
    // The group may share a head of one of k and v, and not of the other.
    fresh |= decltype(p.k())::kHeads != decltype(p.v())::kHeads;
    for (int other = reach.begin; other < reach.end; other += P::kOthers) {
      const int i0 = kKeys ? other : own.rows.first;
      const int j0 = kKeys ? own.rows.first : other;
      if (!p.InBlock(s.batch, h, i0 / kMaskBlock, j0 / kMaskBlock)) continue;
      Scores<P> x;
      const T of_tile = Weigh(p, shared, x, s, h, i0, j0, fresh);
      largest = MaxOrNan(largest, of_tile);
      fresh = false;
      Mix<P, kStaged>(sums, x, shared.other, s, mixed,
                      {h, other, kKeys ? s.queries : s.keys}, own.column);
    }
  }
  const T of_scores = P::kFp8 ? p.descale_dp() : p.scale();
  if constexpr (P::kPass == Pass::kDq) {
    StoreSums<P>(sums, p.dq(), own, of_scores * p.descale_k(), p.scale_dq(),
                 p.amax_dq());
    RaiseAmax(p.amax_dp(), largest);
  } else if constexpr (P::kPass == Pass::kDk) {
    StoreSums<P>(sums, p.dk(), own, of_scores * p.descale_q(), p.scale_dk(),
                 p.amax_dk());
  } else {
    StoreSums<P>(sums, p.dv(), own, p.descale_s() * p.descale_do(),
                 p.scale_dv(), p.amax_dv());
  }
}

// A block owns a tile of the gradient, and visits all tiles of scores that it
// was broadcast to. The problem also has the bias's four sizes, kBiasSamples to
// kBiasColumns, and StoreGradient(sample, head, row, column, sum).
template <class P>
DEVICE void BiasGradient(const P& p) {
  using T = typename P::T;
  constexpr int kOthers = P::kOthers;
  constexpr int kRowTiles = (P::kBiasRows + kOwnRows - 1) / kOwnRows;
  constexpr int kColumnTiles = (P::kBiasColumns + kOthers - 1) / kOthers;
  const int j_own = blockIdx.x % kColumnTiles * kOthers;
  const int i_own = blockIdx.x / kColumnTiles % kRowTiles * kOwnRows;
  const int h_own = blockIdx.x / kColumnTiles / kRowTiles % P::kBiasHeads;
  const int b_own = blockIdx.x / kColumnTiles / kRowTiles / P::kBiasHeads;
  __shared__ SharedTiles<P> shared;
  Scores<P> sums = {};
  for (int b = b_own; b < p.batch(); b += P::kBiasSamples) {
    const Sample s = p.SampleAt(b);
    for (int h = h_own; h < P::kHeads; h += P::kBiasHeads) {
      for (int i0 = i_own; i0 < s.queries; i0 += kRowTiles * kOwnRows) {
        const Reach<P> reach(s, i0);
        for (int j0 = j_own; j0 < reach.end; j0 += kColumnTiles * kOthers) {
          if (j0 < reach.begin ||
              !p.InBlock(b, h, i0 / kMaskBlock, j0 / kMaskBlock))
            continue;
          Scores<P> x;
          Weigh(p, shared, x, s, h, i0, j0, true);
          FOR_EACH_ELEMENT(x, n, e) sums[n][e] += x[n][e];
        }
      }
    }
  }
  __shared__ T tile[kOwnRows][kOthers];
  FOR_EACH_ELEMENT(sums, n, e) tile[OwnRow(e)][Column(n, e)] = sums[n][e];
  __syncthreads();
  for (int n = threadIdx.x; n < kOwnRows * kOthers; n += kThreads) {
    const int i = n / kOthers, j = n % kOthers;
    if (i_own + i >= P::kBiasRows || j_own + j >= P::kBiasColumns) continue;
    T sum = 0;
    for (int r = i; r < (P::kBiasRows == 1 ? kOwnRows : i + 1); ++r) {
      for (int c = j; c < (P::kBiasColumns == 1 ? kOthers : j + 1); ++c)
        sum += tile[r][c];
    }
    p.StoreGradient(b_own, h_own, i_own + i, j_own + j, sum);
  }
}

}  // namespace sednn::gpu::device::attention
