// Depthwise convolutions, and both gradients, alone or in one pass.
//
// A thread keeps `kPatchLanes` channels, and takes patches of `kPatchRows` by
// `kPatchColumns` own pixels. It goes down the patch's halo a row at a time,
// and uses each row for all taps that meet it. Besides what tiles.cuh lists,
// the problem has:
//
//   kGivesImage      y or dx; if so, Weight(channel, row, column)
//   kGivesFilter     dw, as parts [worker][tap][channel] in the workspace
//   kReductions      of the epilogue, over each channel; if any, `Finish` also
//                    takes `partials` and true, and the problem has
//                    Identity(n), Combine(n, a, b) and PartsOf(n), as
//                    [worker][channel]
#pragma once

#include "cuda/device/convolutions/tiles.cuh"

namespace sednn::gpu::device {
namespace convolutions {

template <class P>
class DepthwiseBlock {
 public:
  DEVICE explicit DepthwiseBlock(const P& p) : p_(p) {
    UNROLL
    for (int i = 0; i < P::kReductions * kLanes; ++i)
      partials_[i / kLanes][i % kLanes] = p.Identity(i / kLanes);
  }

  DEVICE void Run() {
    AwaitPreviousKernel();
    ReleaseNextKernel();
    if constexpr (P::kGivesImage) StageWeights();
    ForEachTile(p_, [&](const Tile<P>& tile) {
      StageTile<P::kGivesFilter>(p_, tile);
      __syncthreads();
      if (Spot() < kSpots && FirstChannel() + InSlice() < p_.own_channels()) {
        ROLLED
        for (u32 n = Spot(); n < kPatches; n += kSpots) {
          const int top = n / kPatchesAcross * kRows;
          const int left = n % kPatchesAcross * kColumns;
          if (tile.top + top < p_.own_height() &&
              tile.left + left < p_.own_width())
            TakePatch(tile, top, left);
        }
      }
      __syncthreads();
    });
    if constexpr (P::kGivesFilter) StoreFilterPart();
    UNROLL
    for (int n = 0; n < P::kReductions; ++n) StorePartials(n);
  }

 private:
  using Down = typename P::Down;
  using Across = typename P::Across;
  using B = Buffers<P>;
  static constexpr int kLanes = P::kPatchLanes, kChannels = P::kOwnChannels;
  static constexpr int kRows = P::kPatchRows, kColumns = P::kPatchColumns;
  static constexpr int kTaps = Down::kTaps * Across::kTaps;
  static constexpr int kVectors = kChannels / kLanes;
  static constexpr int kSpots = P::kThreads / kVectors;
  static constexpr int kPatchesAcross = Across::kTile / kColumns;
  static constexpr int kPatches = Down::kTile / kRows * kPatchesAcross;
  static constexpr int kLine = Across::Span(kColumns);
  // Unrolled, a large window would not fit the instruction cache. But the sums
  // of a filter are registers only if it is.
  static constexpr int kUnrolledRows =
      P::kGivesFilter || kTaps <= 25 ? Down::Span(kRows) : 1;

  using Patch = f32[kRows][kColumns][kLanes];

  DEVICE static int Spot() { return threadIdx.x / kVectors; }
  DEVICE static int InSlice() { return threadIdx.x % kVectors * kLanes; }
  DEVICE int FirstChannel() const { return Slice(p_) * kChannels; }
  // As [tap][channel], in the order of the halo.
  DEVICE static f32* Weights() { return static_cast<f32*>(B::End()); }

  DEVICE void StageWeights() const {
    constexpr u32 kAll = kTaps * kChannels;
#pragma unroll 16
    for (u32 first = 0; first < kAll; first += P::kThreads) {
      // Past the end it repeats the last, so that no branch parts the loads.
      const u32 i = min(first + threadIdx.x, kAll - 1);
      const int tap = i % kTaps, channel = i / kTaps;
      const f32 weight = p_.Weight(
          min(FirstChannel() + channel, int(p_.own_channels()) - 1),
          Down::Tap(tap / Across::kTaps), Across::Tap(tap % Across::kTaps));
      if (first + threadIdx.x < kAll)
        Weights()[tap * kChannels + channel] = weight;
    }
  }

  DEVICE void TakePatch(const Tile<P>& tile, int top, int left) {
    Patch sums = {}, own;
    if constexpr (P::kGivesFilter) {
      UNROLL
      for (int n = 0; n < kRows * kColumns; ++n) {
        const int i = n / kColumns, j = n % kColumns;
        Unpack(Load<kLanes>(B::Own(top + i, left + j) + InSlice()), own[i][j]);
      }
    }
    const auto* const halo =
        B::Halo(top * Down::kStep, left * Across::kStep) + InSlice();
#pragma unroll(kUnrolledRows)
    for (int r = 0; r < Down::Span(kRows); ++r) {
      if (!Down::Holds(r)) continue;
      f32 line[kLine][kLanes];
      bool exists[kLine];
      UNROLL
      for (int c = 0; c < kLine; ++c) {
        if (!Across::Holds(c)) continue;
        Unpack(Load<kLanes>(halo + (r * Across::kSpan + c) * P::kHaloPitch),
               line[c]);
        exists[c] = u32(Down::Source(tile.top + top, r)) < p_.halo_height() &&
                    u32(Across::Source(tile.left + left, c)) < p_.halo_width();
      }
      UNROLL
      for (int i = 0; i < kRows; ++i) {
        const u32 reach = r - i * Down::kStep;
        if (reach % Down::kDilation == 0 &&
            reach / Down::kDilation < Down::kTaps)
          TakeTaps(reach / Down::kDilation, line, exists, own[i], sums[i]);
      }
    }
    if constexpr (P::kGivesImage)
      FinishPatch(tile.image, tile.top + top, tile.left + left, sums);
  }

  // One row of the window, for one row of the patch. A NaN in x must not meet
  // the zeros that stand for pixels outside dy.
  DEVICE void TakeTaps(int tap_row, const f32 (&line)[kLine][kLanes],
                       const bool (&exists)[kLine],
                       const f32 (&own)[kColumns][kLanes],
                       f32 (&sums)[kColumns][kLanes]) {
    UNROLL
    for (int t = 0; t < Across::kTaps; ++t) {
      const int tap = tap_row * Across::kTaps + t;
      f32 weight[kLanes];
      if constexpr (P::kGivesImage)
        Unpack(Load<kLanes>(Weights() + tap * kChannels + InSlice()), weight);
      UNROLL
      for (int j = 0; j < kColumns; ++j) {
        const int c = j * Across::kStep + t * Across::kDilation;
        if (!Across::Holds(c)) continue;
        UNROLL
        for (int l = 0; l < kLanes; ++l) {
          if constexpr (P::kGivesImage) sums[j][l] += line[c][l] * weight[l];
          if constexpr (P::kGivesFilter) {
            if (exists[c]) filter_[tap][l] += line[c][l] * own[j][l];
          }
        }
      }
    }
  }

  DEVICE void FinishPatch(int image, int top, int left, const Patch& sums) {
    // These fold away for sizes that are constants and whole patches.
    const bool whole_rows = p_.own_height() % kRows == 0;
    const bool whole_columns = p_.own_width() % kColumns == 0;
    UNROLL
    for (int n = 0; n < kRows * kColumns; ++n) {
      const int i = n / kColumns, j = n % kColumns;
      if ((!whole_rows && top + i >= p_.own_height()) ||
          (!whole_columns && left + j >= p_.own_width()))
        continue;
      const int channel = FirstChannel() + InSlice();
      if constexpr (P::kReductions > 0) {
        p_.Finish(image, top + i, left + j, channel, &sums[i][j], partials_,
                  true);
      } else {
        p_.Finish(image, top + i, left + j, channel, &sums[i][j]);
      }
    }
  }

  // Adds up the threads' sums, for a row of taps at a time.
  DEVICE void StoreFilterPart() const {
    constexpr int kOfSpot = Across::kTaps * kChannels;
    f32* const shared = reinterpret_cast<f32*>(DynamicShared());
    f32* const part = reinterpret_cast<f32*>(p_.scratch) +
                      i64{Worker(p_)} * kTaps * p_.own_channels();
    UNROLL
    for (int r = 0; r < Down::kTaps; ++r) {
      UNROLL
      for (int i = 0; i < Across::kTaps * kLanes; ++i) {
        if (Spot() >= kSpots) break;
        shared[Spot() * kOfSpot + i / kLanes * kChannels + InSlice() +
               i % kLanes] =
            filter_[r * Across::kTaps + i / kLanes][i % kLanes];
      }
      __syncthreads();
      ROLLED
      for (u32 i = threadIdx.x; i < kOfSpot; i += P::kThreads) {
        f32 sum = 0;
        for (int spot = 0; spot < kSpots; ++spot)
          sum += shared[spot * kOfSpot + i];
        const int tap =
            Down::Tap(r) * Across::kTaps + Across::Tap(i / kChannels);
        const int channel = FirstChannel() + i % kChannels;
        if (channel < p_.own_channels())
          part[tap * p_.own_channels() + channel] = sum;
      }
      __syncthreads();
    }
  }

  DEVICE void StorePartials(int n) const {
    f32* const shared = reinterpret_cast<f32*>(DynamicShared());
    UNROLL
    for (int l = 0; l < kLanes; ++l)
      shared[threadIdx.x * kLanes + l] = partials_[n][l];
    __syncthreads();
    ROLLED
    for (u32 i = threadIdx.x; i < kChannels; i += P::kThreads) {
      f32 all = shared[i];
      for (int spot = 1; spot < kSpots; ++spot)
        all = p_.Combine(n, all, shared[spot * kChannels + i]);
      if (const int channel = FirstChannel() + i; channel < p_.own_channels())
        p_.PartsOf(n)[i64{Worker(p_)} * p_.own_channels() + channel] = all;
    }
    __syncthreads();
  }

  const P& p_;
  f32 partials_[P::kReductions > 0 ? P::kReductions : 1][kLanes];
  f32 filter_[P::kGivesFilter ? kTaps : 1][kLanes] = {};
};

}  // namespace convolutions

template <class P>
DEVICE void Depthwise(const P& p) {
  convolutions::DepthwiseBlock<P>(p).Run();
}

}  // namespace sednn::gpu::device
