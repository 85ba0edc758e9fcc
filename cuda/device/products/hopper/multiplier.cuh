// A multiplier is a warpgroup that computes 64 rows of each tile, and stages
// their sums for the finishers. It does nothing else, so that the tensor cores
// rest only for a moment between tiles.
#pragma once

#include "cuda/device/products/hopper/tiles.cuh"

namespace sednn::gpu::device::products {

template <class P>
class Multiplier : Rings<P> {
 public:
  DEVICE Multiplier(const P& p, int warp) : p_(p), warp_(warp) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const Tile tile = this->NextTile();
      const int steps = Uniform(tile.steps);
      if (steps == Tile::kNone) break;
      if (Uniform(tile.row + warp_ / 4 * kGroupRows >= tile.row_end)) {
        Skip(steps);
      } else if constexpr (sizeof(typename P::A) == 1) {
        MultiplyFp8(tile, steps);
      } else {
        Multiply(steps);
      }
      Park(0), StageParked();
      Park(1);
      if (P::kStages > 1) StageParked();
    }
    StageParked();
  }

 private:
  using R = Rings<P>;
  using Staged = typename P::Staged;
  using Slot = typename R::Operands;
  static constexpr int kSums = P::kColumns / 2;
  // Of one instruction, whose sums must fit in the registers of the launch.
  static constexpr int kWidth =
      kSums + 32 > P::kLaunchRegisters ? 128 : P::kColumns;
  static constexpr int kHalfWords = kSums / 2 * sizeof(Staged) / 4;

  DEVICE auto OperandA(const Slot& at) const {
    return Operand<P::kMajorA, kStrip>(at.address() + warp_ / 4 * kStripBytes);
  }
  DEVICE static auto OperandB(const Slot& at, int column = 0) {
    return Operand<P::kMajorB, kStrip>(at.address() + R::kBytesOfA +
                                       column * kPanelRowBytes);
  }
  DEVICE Slot NextOperands() {
    const Slot at = this->operands.Next();
    at.AwaitFull();
    if constexpr (P::kGathers) PublishToAsyncReaders();
    return at;
  }
  DEVICE static void Release(const Slot& at) {
    at.template ReleaseInCluster<P::kCluster>();
  }

  // With one stage, the second half of a tile waits in registers until the
  // middle of the next, by when the finishers are done with the first.
  DEVICE void AfterStep(int step, int steps) {
    if (P::kStages == 1 && step == (steps - 1) / 2) StageParked();
  }

  DEVICE void Skip(int steps) {
    ROLLED
    for (int step = 0; step < steps; ++step) {
      const Slot at = this->operands.Next();
      at.AwaitFull();
      Release(at);
      AfterStep(step, steps);
    }
  }

  template <int First, int Columns>
  DEVICE void Start(const Slot& at, bool adds) {
    StartProduct<typename P::A, R::kStepDepth>(
        reinterpret_cast<f32(&)[Columns / 2]>(sums_[First / 2]), OperandA(at),
        OperandB(at, First), adds);
  }

  DEVICE void Multiply(int steps) {
    Slot before = this->operands;
    Discard(sums_);
    ROLLED
    for (int step = 0; step < steps; ++step) {
      const Slot at = NextOperands();
      BeginProducts();
      Start<0, kWidth>(at, step > 0);
      if constexpr (kWidth < P::kColumns)
        Start<kWidth, P::kColumns - kWidth>(at, step > 0);
      CommitProducts();
      AwaitProducts<1>();
      if (step > 0) Release(before);
      before = at;
      AfterStep(step, steps);
    }
    AwaitProducts<0>();
    Pin(sums_);
    Release(before);
  }

  // The scales of the lane's two rows.
  DEVICE void LoadScales(const Tile& tile, int step, f32 (&scales)[2]) const {
    if constexpr (P::kScaled) {
      const int k =
          min((tile.first_step + step) * R::kStepDepth, int(p_.depth()) - 1);
      const f32 of_b = p_.ScaleB(tile.batch, tile.column, k);
      UNROLL
      for (int half = 0; half < 2; ++half) {
        const int row = tile.row + warp_ * kWarpRows + 8 * half + LaneRow();
        scales[half] =
            p_.ScaleA(tile.batch, min(row, tile.row_end - 1), k) * of_b;
      }
    }
  }

  // Each step's sums join the others in f32. The other multiplier has the
  // tensor cores meanwhile.
  DEVICE void MultiplyFp8(const Tile& tile, int steps) {
    UNROLL
    for (int i = 0; i < kSums; ++i) sums_[i] = 0;
    ROLLED
    for (int step = 0; step < steps; ++step) {
      f32 of_step[kSums], scales[] = {1, 1};
      LoadScales(tile, step, scales);
      const Slot at = NextOperands();
      Discard(of_step);
      BeginProducts();
      UNROLL
      for (int s = 0; s < 4; ++s) {
        Fp8Wgmma<typename P::A, typename P::B>(of_step, OperandA(at).Step(s),
                                               OperandB(at).Step(s), s > 0);
      }
      CommitProducts();
      AwaitProducts<0>();
      Pin(of_step);
      Release(at);
      UNROLL
      for (int i = 0; i < kSums; ++i)
        sums_[i] += of_step[i] * scales[HalfOf(i)];
      AfterStep(step, steps);
    }
  }

  DEVICE void Park(int half) {
    UNROLL
    for (int n = 0; n < kSums / 4; ++n) {
      const f32 low = sums_[4 * n + 2 * half],
                high = sums_[4 * n + 2 * half + 1];
      if constexpr (kIsSame<Staged, f32>) {
        parked_[2 * n] = __float_as_uint(low);
        parked_[2 * n + 1] = __float_as_uint(high);
      } else {
        parked_[n] = Pair<Staged>(low, high);
      }
    }
    Pin(parked_);
    has_parked_ = true;
  }

  DEVICE void StageParked() {
    if (!has_parked_) return;
    has_parked_ = false;
    const auto at = this->stages.Next();
    const u32 rows = at.address() + 8 * warp_ * R::kStagePitch;
    at.AwaitEmpty();
    if constexpr (kIsSame<Staged, f32>) {
      auto* const to = static_cast<Vector<u32, 2>*>(
          SharedPointer(rows + LaneRow() * R::kStagePitch + LaneColumn() * 4));
      UNROLL
      for (int n = 0; n < kHalfWords; n += 2)
        to[2 * n] = {parked_[n], parked_[n + 1]};
    } else {
      const u32 to = rows + Lane() % 8 * R::kStagePitch + Lane() / 8 * 16;
      UNROLL
      for (int n = 0; n < kHalfWords; n += 4)
        StoreMatrices(to + 16 * n, parked_ + n);
    }
    Arrive(at.full());
  }

  const P& p_;
  const int warp_;
  f32 sums_[kSums];
  u32 parked_[kHalfWords];
  bool has_parked_ = false;
};

}  // namespace sednn::gpu::device::products
