// Attention's forward on Hopper.
//
// A consumer's step starts the scores of one block together with the output of
// the block before, and takes the softmax while the other warpgroups have the
// tensor cores. Steps run on across tiles, so the pipeline fills only once.
//
// The softmax is optimistic. Subtracting any number from a row gives the same
// result as long as no weight overflows, so a step does not look for the row's
// maximum unless its weights come out too large.
#pragma once

#include "cuda/device/attention/hopper/functions.cuh"
#include "cuda/device/attention/hopper/pipeline.cuh"
#include "cuda/device/attention/hopper/scores.cuh"

namespace sednn::gpu::device::attention {

template <class P>
class ForwardConsumer : Rings<P> {
 public:
  DEVICE ForwardConsumer(const P& p, int warp)
      : p_(p), warp_(warp), group_(warp / 4) {}

  DEVICE void Run() {
    if (!NextTile()) return;
    if (group_ == P::kGroups - 1) PassTurn();
    FirstStep<false>(tile_);
    ROLLED
    while (true) {
      ROLLED
      for (int step = 1; step < steps_; ++step) LaterStep(step);
      const TileSlot done = tile_;
      if (!NextTile()) {
        tile_ = done;
        break;
      }
      FirstStep<true>(done);
    }
    const auto v = this->second.Next();
    v.AwaitFull(), Pin(weights_), Pin(output_);
    TakeTurn();
    BeginProducts();
    StartOutput(v);
    if (group_ < P::kGroups - 1) PassTurn();
    AwaitOutput(v);
    FinishTile(tile_, rows_);
    Stage::AwaitFree();
  }

 private:
  using R = Rings<P>;
  using Element = typename P::Element;
  using TileSlot = typename R::Tiles;
  using ValueSlot = typename R::Second;
  using Stage = Staging<P::kStagingPanels>;
  static constexpr int kSums = P::kColumns / 2;

  // The most that a lane's weights of one block may add up to. The limit of f16
  // is 2^16. In bf16 the products with v must stay within f32.
  static constexpr int kLimitBits = kIsSame<Element, f16> ? 15 : 30;
  // Beyond this, the rounding of a row's shift would show in its weights.
  static constexpr f32 kHugeShift = 2048;
  // After scores have risen past the limit, they may well go on rising.
  static constexpr int kWarySteps = 3;

  // Of a lane's two rows. A weight is e to the score less `top`.
  struct Softmax {
    f32 top[2];
    f32 sum[2];  // Of the lane's columns.
  };

  // From a difference of scores to a power of 2.
  DEVICE f32 gain() const {
    return P::kModifiesScores ? kLog2E : kLog2E * p_.scale();
  }

  DEVICE void TakeTurn() const {
    if (P::kGroups > 1) AwaitNamedBarrier<2 * kWarpgroup>(1 + group_);
  }
  DEVICE void PassTurn() const {
    if (P::kGroups > 1)
      ArriveAtNamedBarrier<2 * kWarpgroup>(
          group_ == P::kGroups - 1 ? 1 : 2 + group_);
  }

  DEVICE bool NextTile() {
    tile_ = this->tiles.Next();
    tile_.AwaitFull();
    steps_ = Uniform(R::TileIn(tile_).blocks);
    return steps_ != Tile::kNone;
  }

  DEVICE void ReceiveQueries() {
    queries_at_ = this->own_first.Next();
    queries_at_.AwaitFull();
    if constexpr (P::kQueryInRegisters) {
      UNROLL
      for (int s = 0; s < P::kHeadSize / 16; ++s) {
        const u32 rows = queries_at_.address() +
                         s / 4 * R::kRows * kPanelRowBytes +
                         warp_ * kWarpPanelBytes;
        u32 fragment[4];
        LoadMatrices<false>(fragment, FragmentAddress(rows, s % 4));
        UNROLL
        for (int i = 0; i < 4; ++i) queries_[4 * s + i] = fragment[i];
      }
    }
  }

  DEVICE void StartScores(u32 block) {
    const Operand<kMajorK, P::kColumns> k(block);
    if constexpr (P::kQueryInRegisters) {
      StartProduct<Element, P::kHeadSize>(scores_, queries_, k, false);
    } else {
      const Operand<kMajorK, R::kRows> q(queries_at_.address() +
                                         group_ * kGroupRows * kPanelRowBytes);
      StartProduct<Element, P::kHeadSize>(scores_, q, k, false);
    }
    CommitProducts();
  }

  DEVICE void StartOutput(const ValueSlot& v) {
    StartProduct<Element, P::kColumns>(
        output_, weights_, Operand<kMajorMN, P::kColumns>(v.address()), true);
    CommitProducts();
  }

  DEVICE void AwaitOutput(const ValueSlot& v) {
    SchedulingFence();
    AwaitProducts<0>();
    Pin(output_);
    v.Release();
    SchedulingFence();
  }

  DEVICE Strip<P> StripOf(Block block) const {
    const Tile& tile = R::TileIn(tile_);
    return {p_, tile.sample.batch, tile.head,
            tile.first_row + kWarpRows * warp_, block.index() * P::kColumns};
  }

  // Starts a block's scores and, if `WithOutput`, the product of the weights
  // before. Returns with the scores ready, and gives that product's v.
  template <bool OpensTile, bool WithOutput>
  DEVICE ValueSlot BeginStep(int step) {
    block_ = BlockAt(p_, R::TileIn(tile_), step);
    if (OpensTile) ReceiveQueries();
    const auto k = this->first.Next();
    const ValueSlot v = WithOutput ? this->second.Next() : this->second;
    k.AwaitFull();
    if (WithOutput) v.AwaitFull(), Pin(weights_), Pin(output_);
    TakeTurn();
    BeginProducts();
    StartScores(k.address());
    if (WithOutput) StartOutput(v);
    PassTurn();
    const Strip<P> strip = StripOf(block_);
    const Sample s = SampleOf(p_, R::TileIn(tile_));
    const bool masked = P::kMasked && block_.IsMaskedFor(group_);
    StripBits<P> visible;
    if constexpr (P::kMasked) {
      if (masked) visible.FindVisible(strip);
    }
    if constexpr (P::kDraws) kept_.Draw(strip), SchedulingFence();
    AwaitProducts<WithOutput>();
    Pin(scores_);
    k.Release();
    if (P::kQueryInRegisters ? OpensTile : step + 1 >= steps_)
      queries_at_.Release();
    Modify(strip, warp_, this->bias, scores_);
    Hide(strip, s, masked, visible, scores_);
    return v;
  }

  // Lifts each row's top to the block's maximum. Gives what earlier results
  // must be multiplied by, and the shifts for the block's weights.
  DEVICE void RaiseTops(f32 (&shrink)[2], f32 (&shift)[2]) {
    f32 most[4] = {scores_[0], scores_[1], scores_[2], scores_[3]};
    UNROLL
    for (int i = 4; i < kSums; ++i)
      most[i % 4] = fmaxf(most[i % 4], scores_[i]);
    f32 base[2];
    UNROLL
    for (int r = 0; r < 2; ++r) {
      const f32 own = fmaxf(rows_.top[r], fmaxf(most[2 * r], most[2 * r + 1]));
      const f32 top =
          ReduceOverLanes(own, [](f32 a, f32 b) { return fmaxf(a, b); }, 1, 4);
      shrink[r] = ApproximateExp2((rows_.top[r] - SoftmaxShift(top)) * gain());
      rows_.top[r] = top;
      rows_.sum[r] *= shrink[r];
      const bool huge = !(fabsf(top * gain()) < kHugeShift);
      base[r] = huge ? SoftmaxShift(top) : 0;
      shift[r] = huge ? 0 : top * gain();
      // No optimistic step passes with this.
      shift_[r] = huge ? MinusInfinity() : shift[r];
    }
    if (__builtin_expect(__any_sync(kWholeWarp, base[0] != 0 || base[1] != 0),
                         0)) {
      UNROLL
      for (int i = 0; i < kSums; ++i)
        scores_[i] -= base[HalfOf(i)], Pin(scores_[i]);
    }
  }

  DEVICE f32 Weight(int i, const f32 (&shift)[2]) const {
    return ApproximateExp2(fmaf(scores_[i], gain(), -shift[HalfOf(i)]));
  }

  // The product that reads the weights before these must be over.
  template <class WeightAt>
  DEVICE void TakeWeights(WeightAt weight, f32 (&sum)[2]) {
    UNROLL
    for (int i = 0; i < kSums; i += 2) {
      const int r = HalfOf(i);
      const f32 left = weight(i), right = weight(i + 1);
      sum[r] = i < 4 ? left + right : sum[r] + (left + right);
      weights_[i / 2] = Pair<Element>(left, right);
    }
  }

  // Leaves the scores as they are.
  DEVICE void ComputeWeights(const f32 (&shift)[2], f32 (&sum)[2]) {
    TakeWeights([&](int i) { return Weight(i, shift); }, sum);
  }

  DEVICE void DropWeights() {
    if constexpr (P::kDraws) {
      kept_.Share();
      UNROLL
      for (int i = 0; i < kSums; i += 2) weights_[i / 2] &= kept_.PairMask(i);
    }
  }

  DEVICE void FinishTile(const TileSlot& slot, const Softmax& rows) {
    const Tile& tile = R::TileIn(slot);
    const Sample s = SampleOf(p_, tile);
    const int h = tile.head, first_query = tile.first_row + kWarpRows * warp_;
    const int stored = P::kPackedQueries ? s.queries : int(p_.queries());
    f32 factor[2];
    UNROLL
    for (int r = 0; r < 2; ++r) {
      f32 top = P::kModifiesScores ? rows.top[r] : rows.top[r] * p_.scale();
      f32 sum = ReduceOverLanes(rows.sum[r], Plus(), 1, 4);
      f32 share = 1;
      if constexpr (P::kHasSink) {
        const f32 sink = p_.Sink(h), both = fmaxf(top, sink);
        share = __expf(top - SoftmaxShift(both));
        sum = sum * share + __expf(sink - SoftmaxShift(both));
        top = both;
      }
      factor[r] =
          sum == 0 ? 0 : share * P::kDropoutFactor * ApproximateInverse(sum);
      const int query = first_query + LaneRow() + 8 * r;
      if (Lane() % 4 != 0 || query >= stored) continue;
      if (P::kHasLengths && query >= s.queries) top = MinusInfinity(), sum = 0;
      if (P::kStoresLse)
        *p_.lse().at(s, h, query) = SoftmaxShift(top) + __logf(sum);
      if (P::kStoresMax) *p_.row_max().at(s, h, query) = sum == sum ? top : sum;
      if (P::kStoresSum) *p_.row_sum().at(s, h, query) = sum;
    }
    const Stage staging = {SharedBase() + R::kStagingAt +
                           warp_ * R::kStagingBytes};
    StoreRows<P, false>(staging, p_.o_map(), s, h, first_query, 0, output_,
                        factor);
    slot.ReleaseAsThread();
  }

  template <bool ClosesTile>
  DEVICE void FirstStep(const TileSlot& done) {
    const ValueSlot v = BeginStep<true, ClosesTile>(0);
    const Softmax totals = rows_;
    rows_ = {{MinusInfinity(), MinusInfinity()}, {0, 0}};
    f32 shrink[2], shift[2];
    RaiseTops(shrink, shift);
    if (ClosesTile) AwaitOutput(v), FinishTile(done, totals);
    ComputeWeights(shift, rows_.sum);
    DropWeights();
    UNROLL
    for (int i = 0; i < P::kValueSize / 2; ++i) output_[i] = 0;
    wary_ = 0;
  }

  // As `RaiseTops`, and decides whether the next steps are optimistic.
  DEVICE void RaiseTopsWarily(f32 (&shrink)[2], f32 (&shift)[2]) {
    const bool had_top[] = {rows_.top[0] != MinusInfinity(),
                            rows_.top[1] != MinusInfinity()};
    RaiseTops(shrink, shift);
    // A row that had seen nothing has not risen.
    const auto rose = [&](int r) {
      return shrink[r] < 1.f / (1 << (kLimitBits - 6)) && had_top[r];
    };
    const bool would_fail = fminf(shift_[0], shift_[1]) == MinusInfinity();
    wary_ = __reduce_max_sync(
        kWholeWarp,
        rose(0) || rose(1) ? kWarySteps : max(wary_ - 1, int{would_fail}));
  }

  DEVICE void ShrinkOutput(const f32 (&shrink)[2]) {
    UNROLL
    for (int i = 0; i < P::kValueSize / 2; ++i) output_[i] *= shrink[HalfOf(i)];
  }

  DEVICE void LaterStep(int step) {
    const ValueSlot v = BeginStep<false, true>(step);
    if (P::kModifiesScores) Pin(scores_);
    f32 shrink[2], shift[2], sum[2];
    // The results `max` and `sum` need the true maximum.
    const bool careful = P::kStoresMax || P::kStoresSum || wary_ > 0;
    if (__builtin_expect(careful, 0)) {  // While the product runs.
      RaiseTopsWarily(shrink, shift);
      UNROLL
      for (int i = 0; i < kSums; ++i)
        scores_[i] = Weight(i, shift), Pin(scores_[i]);
    }
    AwaitOutput(v);
    if (__builtin_expect(careful, 0)) {
      TakeWeights([&](int i) { return scores_[i]; }, sum);
      ShrinkOutput(shrink);
    } else {
      ComputeWeights(shift_, sum);
      const bool overflows = !(sum[0] + sum[1] <= 1 << kLimitBits);
      if (__builtin_expect(__any_sync(kWholeWarp, overflows), 0)) {
        RaiseTopsWarily(shrink, shift);
        ShrinkOutput(shrink);
        ComputeWeights(shift, sum);
      }
    }
    rows_.sum[0] += sum[0], rows_.sum[1] += sum[1];
    DropWeights();
  }

  const P& p_;
  const int warp_, group_;
  TileSlot tile_;
  int steps_;
  Block block_;
  typename R::OwnFirst queries_at_;
  u32 queries_[P::kHeadSize / 4];
  f32 scores_[kSums];
  u32 weights_[kSums / 2];
  f32 output_[P::kValueSize / 2];
  Softmax rows_;
  f32 shift_[2];  // What an optimistic step subtracts, as a power of 2.
  int wary_;      // The steps to come that will not try it.
  StripBits<P> kept_;
};

template <class P>
DEVICE void HopperForward(const P& p) {
  RunPipeline<ForwardConsumer<P>>(p);
}

}  // namespace sednn::gpu::device::attention
