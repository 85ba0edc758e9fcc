// Attention's gradients on Hopper, in one pass over the scores or in several.
//
// A tile of keys keeps dk and dv in registers, and visits the queries of every
// head that shares those keys. Its scores are transposed, so that the weights
// and their gradients are operands as they lie. The same pass may give dq. That
// needs the gradients of all warpgroups, so it runs one step late, and tiles
// add it up in no fixed order. Otherwise tiles of queries give dq in a pass of
// their own. The problem also has:
//
//   kGivesOwn      whether the pass gives dk, or for a tile of queries dq
//   kGivesDv
//   kDqWidth       of a warpgroup's part of dq in a tile of keys, or 0
//   kHasSlope      whether the scores need more than their sums' gradient
//   kSumsBias      whether it adds up a staged bias's gradient, at
//   bias_sums_at() kPartials      how many other gradients it adds up; see
//   gradient_sums.cuh
#pragma once

#include "cuda/device/attention/gradient_sums.cuh"
#include "cuda/device/attention/hopper/functions.cuh"
#include "cuda/device/attention/hopper/pipeline.cuh"
#include "cuda/device/attention/hopper/scores.cuh"

namespace sednn::gpu::device::attention {

template <class P>
class BackwardConsumer : Rings<P> {
 public:
  DEVICE BackwardConsumer(const P& p, int warp)
      : p_(p), warp_(warp), group_(warp / 4) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      tile_ = this->tiles.Next();
      tile_.AwaitFull();
      const int blocks = Uniform(tile().blocks);
      if (blocks == Tile::kNone) break;
      UNROLL
      for (int i = 0; i < P::kHeadSize / 2; ++i) own_[i] = 0;
      UNROLL
      for (int i = 0; i < P::kValueSize / 2; ++i) dv_[i] = 0;
      if (blocks > 0 || kStagesInTile) ReceiveRows();
      if (blocks > 0) VisitBlocks(blocks);
      if (blocks == 0 && kStagesInTile && kNeedsDs) own_second_at_.Release();
      FinishTile();
      tile_.ReleaseAsThread();
    }
    Stage::AwaitFree();
  }

 private:
  using R = Rings<P>;
  using Element = typename P::Element;
  static constexpr int kSums = P::kColumns / 2;
  static constexpr bool kNeedsDs = P::kOwnSecondSlots > 0;
  static constexpr bool kGivesDq = P::kDqWidth > 0;
  // Warpgroups share a block's dq by its queries, or else by its columns.
  static constexpr bool kSplitsQueries = P::kColumns == R::kRows;
  static constexpr bool kStagesInTile = P::kStagingPanels == 0;
  using Stage =
      Staging<kStagesInTile ? PanelsOf(P::kHeadSize) : P::kStagingPanels,
              kStagesInTile ? R::kRows * kPanelRowBytes : kWarpPanelBytes>;

  DEVICE const Tile& tile() const { return R::TileIn(tile_); }
  DEVICE int first_row() const { return tile().first_row + kWarpRows * warp_; }

  DEVICE Stage staging() const {
    if (kStagesInTile)
      return {own_first_at_.address() + warp_ * kWarpPanelBytes};
    return {SharedBase() + R::kStagingAt + warp_ * R::kStagingBytes};
  }

  // d = (the warpgroup's rows) (a block's columns)ᵀ
  template <int Depth>
  DEVICE void StartScores(f32 (&d)[kSums], u32 own, u32 block) {
    const Operand<kMajorK, R::kRows> rows(own +
                                          group_ * kGroupRows * kPanelRowBytes);
    StartProduct<Element, Depth>(d, rows, Operand<kMajorK, P::kColumns>(block),
                                 false);
    CommitProducts();
  }

  template <int N>
  DEVICE void StartGradient(f32 (&d)[N], const u32 (&a)[kSums / 2], u32 block) {
    StartProduct<Element, P::kColumns>(
        d, a, Operand<kMajorMN, P::kColumns>(block), true);
  }

  DEVICE int dq_column() const {
    return kSplitsQueries ? 0 : group_ * P::kDqWidth;
  }

  DEVICE void StartDq() {
    constexpr int kPanelBytes = R::kRows * kPanelRowBytes;
    const Operand<kMajorMN, R::kRows> ds(
        late_.address() + (kSplitsQueries ? group_ * kPanelBytes : 0));
    const Operand<kMajorMN, R::kRows> k(
        own_first_at_.address() + dq_column() / kPanelColumns * kPanelBytes +
        dq_column() % kPanelColumns * 2);
    StartProduct<Element, R::kRows>(dq_, ds, k, false);
    CommitProducts();
  }

  DEVICE void SendDq() {
    Pin(dq_);
    late_.Release();
    const Sample s = SampleOf(p_, tile());
    const int query =
        late_column_ + kWarpRows * (kSplitsQueries ? warp_ : warp_ % 4);
    if constexpr (P::kDqColumns > 0) {
      staging().Add(
          DqSumsAt(p_, s, late_head_, query) + kWarpRows * dq_column(), dq_);
    } else {
      const f32 factor = p_.scale() * P::kDropoutFactor;
      StoreRows<P, false>(staging(), p_.dq_map(), s, late_head_, query,
                          dq_column(), dq_, {factor, factor});
    }
  }

  // The lse (0) or the do·o (1) of the queries of sums i and i + 1.
  DEVICE void LoadTerms(f32 (&pair)[2], int which, u32 terms, int i) const {
    if constexpr (P::kOwnsKeys) {
      LoadShared(pair, terms + 8 * (LaneColumn() + ColumnOf(i) + which));
    } else {
      pair[0] = pair[1] = row_terms_[which][HalfOf(i)];
    }
  }

  // From scores to probabilities, for the four sums from i on.
  DEVICE void Exponentiate(u32 terms, int i) {
    f32 lse[2];
    UNROLL
    for (int n = i; n < i + 4; ++n) {
      if (n == i || (!P::kOwnsKeys && n % 2 == 0)) LoadTerms(lse, 0, terms, n);
      scores_[n] = ApproximateExp2(
          P::kModifiesScores
              ? (scores_[n] - lse[n % 2]) * kLog2E
              : fmaf(scores_[n], kLog2E * p_.scale(), -lse[n % 2]));
    }
  }

  // From their probabilities, packs the weights for dv and leaves the gradients
  // of their scores in `dp_`.
  DEVICE void Differentiate(const Strip<P>& strip, const StripBits<P>& kept,
                            u32 terms, int i) {
    f32 delta[2];
    UNROLL
    for (int n = i; n < i + 4; n += 2) {
      f32 weight[2];
      if (kNeedsDs && (n == i || !P::kOwnsKeys)) LoadTerms(delta, 1, terms, n);
      UNROLL
      for (int e = 0; e < 2; ++e) {
        const f32 probability = scores_[n + e];
        weight[e] = !P::kDraws || kept[n + e] ? probability : 0;
        if constexpr (kNeedsDs) {
          dp_[n + e] =
              P::kDraws ? fmaf(weight[e], dp_[n + e], -probability * delta[e])
                        : probability * (dp_[n + e] - delta[e]);
        }
      }
      weights_[n / 2] = Pair<Element>(weight[0], weight[1]);
    }
    if constexpr (P::kSumsBias) AddGlobal4(bias_sums_ + i * kWarp, dp_ + i);
  }

  // With a slope, a fragment goes all the way at once, since its products are
  // needed to the end. Where it is hidden, the problem's functions may give
  // anything.
  DEVICE void WeighFragment(const Strip<P>& strip, const StripBits<P>& kept,
                            u32 terms, u32 bias, int s) {
    f32 products[8];
    UNROLL
    for (int i = 0; i < 8; ++i) products[i] = scores_[8 * s + i];
    ModifyFragment(strip, warp_, bias, s, scores_ + 8 * s);
    UNROLL
    for (int i = 0; i < 8; ++i) {
      if (products[i] == MinusInfinity()) scores_[8 * s + i] = MinusInfinity();
    }
    UNROLL
    for (int i = 8 * s; i < 8 * s + 8; i += 4)
      Exponentiate(terms, i), Differentiate(strip, kept, terms, i);
    if constexpr (kNeedsDs) {
      UNROLL
      for (int i = 8 * s; i < 8 * s + 8; ++i) {
        const f32 product = products[i % 8];
        const bool counts = scores_[i] != 0;
        if constexpr (P::kPartials > 0) {
          sums_[HalfOf(i)].Add(AT_SUM(strip, i, Partials, product),
                               dp_[i] * P::kDropoutFactor, counts);
        }
        const f32 slope = AT_SUM(strip, i, Slope, product);
        dp_[i] = counts ? dp_[i] * slope : 0;
      }
    }
  }

  DEVICE void Weigh(const Strip<P>& strip, bool masked, u32 terms) {
    const Sample s = SampleOf(p_, tile());
    StripBits<P> visible, kept;
    if constexpr (P::kMasked) {
      if (masked) visible.FindVisible(strip);
    }
    if constexpr (P::kDraws) kept.Draw(strip), SchedulingFence();
    if constexpr (P::kSumsBias) bias_sums_ = BiasSumsAt(strip) + 4 * Lane();
    AwaitProducts<kNeedsDs && !P::kHasSlope>();
    Pin(scores_);
    if constexpr (P::kHasSlope) {
      if (kNeedsDs) Pin(dp_);
      Hide(strip, s, masked, visible, scores_);
      if constexpr (P::kDraws) kept.Share();
      const auto bias = this->bias.Next();
      if (P::kBiasSlots > 0) bias.AwaitFull();
      UNROLL
      for (int n = 0; n < kSums / 8; ++n)
        WeighFragment(strip, kept, terms, bias.address(), n);
      if (P::kBiasSlots > 0) bias.ReleaseAsThread();
    } else {
      Modify(strip, warp_, this->bias, scores_);
      Hide(strip, s, masked, visible, scores_);
      UNROLL
      for (int i = 0; i < kSums; i += 4) Exponentiate(terms, i);
      if constexpr (P::kDraws) kept.Share();
      if constexpr (kGivesDq) this->gradients.AwaitEmpty();
      if constexpr (kNeedsDs) AwaitProducts<0>(), Pin(dp_);
      UNROLL
      for (int i = 0; i < kSums; i += 4) Differentiate(strip, kept, terms, i);
    }
    if constexpr (kNeedsDs) {
      UNROLL
      for (int i = 0; i < kSums; i += 2)
        ds_[i / 2] = Pair<Element>(dp_[i], dp_[i + 1]);
    }
  }

  // Each strip's sums lie as its lanes hold them, keys outermost.
  DEVICE f32* BiasSumsAt(const Strip<P>& strip) const {
    const int plane =
        (P::kBiasSamples ? strip.batch : 0) * (P::kBiasHeads ? P::kHeads : 1) +
        (P::kBiasHeads ? strip.head : 0);
    const i64 row = i64(plane) * p_.bias_sum_keys() + strip.first_row;
    return p_.template Workspace<f32>(p_.bias_sums_at()) +
           row * p_.bias_sum_queries() + strip.first_column * kWarpRows;
  }

  DEVICE typename R::Gradients ShareGradients() {
    const auto at = this->gradients.Next();
    if (P::kHasSlope) at.AwaitEmpty();
    UNROLL
    for (int s = 0; s < kSums / 8; ++s) {
      const u32 rows = at.address() + s / 4 * R::kRows * kPanelRowBytes +
                       warp_ * kWarpPanelBytes;
      StoreMatrices(FragmentAddress(rows, s % 4), ds_ + 4 * s);
    }
    PublishToAsyncReaders();
    __syncwarp();
    ArriveAsWarp(at.full());
    return at;
  }

  template <bool AfterAnother>
  DEVICE void Step(int head, int step) {
    constexpr bool kLateDq = kGivesDq && AfterAnother;
    const Block block = BlockAt(p_, tile(), step);
    const auto first = this->first.Next();
    const auto second = this->second.Next();
    first.AwaitFull();
    if (P::kSecondSlots > 1) second.AwaitFull();
    Discard(scores_), Discard(dp_);
    BeginProducts();
    StartScores<P::kHeadSize>(scores_, own_first_at_.address(),
                              first.address());
    if (P::kSecondSlots == 1) second.AwaitFull();
    if constexpr (kNeedsDs)
      StartScores<P::kValueSize>(dp_, own_second_at_.address(),
                                 second.address());
    const Strip<P> strip = {p_, tile().sample.batch, head, first_row(),
                            block.index() * P::kColumns};
    Weigh(strip, P::kMasked && block.IsMaskedFor(group_), R::TermsOf(first));
    if (!P::kGivesDv) second.Release();
    typename R::Gradients shared;
    if constexpr (kGivesDq) shared = ShareGradients();

    if constexpr (kLateDq) late_.AwaitFull(), Discard(dq_);
    if (P::kGivesDv) Pin(weights_);
    if (P::kGivesOwn) Pin(ds_);
    BeginProducts();
    if constexpr (kLateDq) StartDq();
    if constexpr (P::kGivesDv) StartGradient(dv_, weights_, second.address());
    if constexpr (P::kGivesOwn) StartGradient(own_, ds_, first.address());
    CommitProducts();
    if constexpr (kLateDq) AwaitProducts<1>(), SendDq();
    AwaitProducts<0>();
    P::kOwnsKeys ? first.ReleaseAsThread() : first.Release();
    if (P::kGivesDv) second.Release();
    late_ = shared, late_head_ = head, late_column_ = strip.first_column;
  }

  DEVICE void PinSums() {
    if (P::kGivesOwn) Pin(own_);
    if (P::kGivesDv) Pin(dv_);
  }

  DEVICE void ReceiveRows() {
    own_first_at_ = this->own_first.Next();
    own_second_at_ = this->own_second.Next();
    if (kNeedsDs) own_second_at_.AwaitFull();
    own_first_at_.AwaitFull();
  }

  DEVICE void VisitBlocks(int blocks) {
    int head = Uniform(tile().head) * kVisitedHeads<P>;
    if constexpr (!P::kOwnsKeys) {
      const Sample s = SampleOf(p_, tile());
      UNROLL
      for (int r = 0; r < 2; ++r) {
        const int query = min(first_row() + LaneRow() + 8 * r, s.queries - 1);
        const f32* const terms = RowTermsAt(p_, s, head, query);
        row_terms_[0][r] = terms[0], row_terms_[1][r] = terms[2];
      }
    }
    PinSums();
    if constexpr (kGivesDq) Step<false>(head, 0);
    int step = kGivesDq ? 1 : 0;
    ROLLED
    for (int left = blocks * kVisitedHeads<P> - step; left > 0;
         --left, ++step) {
      if (kVisitedHeads<P> > 1 && step == blocks) step = 0, ++head;
      Step<true>(head, step);
    }
    if (kNeedsDs) own_second_at_.Release();
    if constexpr (kGivesDq) {
      late_.AwaitFull(), Discard(dq_);
      BeginProducts();
      StartDq();
      AwaitProducts<0>();
    }
    PinSums();
    if (!kStagesInTile) own_first_at_.Release();
    if constexpr (kGivesDq) SendDq();
    if constexpr (P::kPartials > 0) sums_[0].Flush(), sums_[1].Flush();
  }

  DEVICE void FinishTile() {
    const Sample s = SampleOf(p_, tile());
    constexpr f32 kFactor = P::kDropoutFactor;
    if constexpr (P::kGivesDv) {
      StoreRows<P, true>(staging(), p_.dv_map(), s, tile().head, first_row(), 0,
                         dv_, {kFactor, kFactor});
    }
    if constexpr (P::kGivesOwn) {
      const f32 factor = p_.scale() * kFactor;
      StoreRows<P, P::kOwnsKeys>(staging(), p_.own_gradient_map(), s,
                                 tile().head, first_row(), 0, own_,
                                 {factor, factor});
    }
    if (kStagesInTile) Stage::AwaitFree(), own_first_at_.Release();
  }

  const P& p_;
  const int warp_, group_;
  typename R::Tiles tile_;
  typename R::OwnFirst own_first_at_;
  typename R::OwnSecond own_second_at_;
  f32 own_[P::kHeadSize / 2], dv_[P::kValueSize / 2];
  f32 scores_[kSums], dp_[kSums];
  u32 weights_[kSums / 2], ds_[kSums / 2];
  f32 row_terms_[2][2];  // Of a tile of queries.
  f32 dq_[kGivesDq ? P::kDqWidth / 2 : 1];
  // The gradients whose dq is still to come.
  typename R::Gradients late_;
  int late_head_, late_column_;
  f32* bias_sums_;
  RunningSums<f32, P::kPartials> sums_[2];  // For each of the lane's rows.
};

template <class P>
DEVICE void HopperBackward(const P& p) {
  RunPipeline<BackwardConsumer<P>>(p);
}

}  // namespace sednn::gpu::device::attention
