// Convolutions in groups of a few channels, on tensor cores.
//
// Each is a product whose depth comes in units: 8 channels of the halo, for one
// tap. `LoadMatrices` takes an address for each pixel, so it gathers the
// windows from the staged halo. Besides what tiles.cuh lists, the problem has:
//
//   kGroups                 of a slice
//   kBackward               whether it owns dx, which transposes the filter
//   kWarpsOfGroup           for the filter's gradient
//   LoadFilter(filter, row, column, channel)     a vector of 8 channels
#pragma once

#include "cuda/device/convolutions/tiles.cuh"
#include "cuda/device/isa/mma.cuh"

namespace sednn::gpu::device {
namespace convolutions {

template <class P>
struct Units {
  using Down = typename P::Down;
  using Across = typename P::Across;
  static constexpr int kTaps = Down::kTaps * Across::kTaps;
  static constexpr int kPixels = Down::kTile * Across::kTile;
  // The channels of a group.
  static constexpr int kFrom = P::kHaloChannels / P::kGroups;
  static constexpr int kTo = P::kOwnChannels / P::kGroups;
  static constexpr int kUnits = kTaps * kFrom / 8;
  static constexpr int kSteps = (kUnits + 1) / 2;  // A product takes two units.
  static constexpr int kColumnTiles = kTo / 8;

  // The last unit stands in for one past the end.
  static constexpr int Valid(int unit) {
    return unit < kUnits ? unit : kUnits - 1;
  }
  static constexpr int TapOf(int unit) { return Valid(unit) / (kFrom / 8); }
  static constexpr int ChannelOf(int unit) {
    return Valid(unit) % (kFrom / 8) * 8;
  }
  static constexpr int FilterTapOf(int unit) {
    return Down::Tap(TapOf(unit) / Across::kTaps) * Across::kTaps +
           Across::Tap(TapOf(unit) % Across::kTaps);
  }

  // In bytes, from the start of a window.
  static constexpr int HaloOffset(int unit) {
    const int row = TapOf(unit) / Across::kTaps * Down::kDilation;
    const int column = TapOf(unit) % Across::kTaps * Across::kDilation;
    return 2 *
           ((row * Across::kSpan + column) * P::kHaloPitch + ChannelOf(unit));
  }

  DEVICE static u32 WindowOf(u32 pixel, int group) {
    return SharedAddress(
        Buffers<P>::Halo(pixel / Across::kTile * Down::kStep,
                         pixel % Across::kTile * Across::kStep) +
        group * kFrom);
  }

  // A lane's first column, when `LoadMatrices` takes column tiles n and n + 1.
  DEVICE static int LaneColumn(int n) {
    return 8 * (n + 1 < kColumnTiles ? n + Lane() / 16 : n);
  }

  // c += a b for both of those tiles.
  template <int N>
  DEVICE static void MultiplyBoth(f32 (&c)[N][4], int n, const u32 (&a)[4],
                                  const u32 (&b)[4]) {
    Mma<typename P::Element>(c[n], a, b[0], b[1]);
    if (n + 1 < N) Mma<typename P::Element>(c[n + 1], a, b[2], b[3]);
  }
};

// Gives y or dx. A warp takes 32 pixels of one group at a time.
template <class P>
class ImageBlock : Units<P> {
 public:
  DEVICE explicit ImageBlock(const P& p) : p_(p) {}

  DEVICE void Run() const {
    if constexpr (P::Down::kSpread * P::Across::kSpread > 1) {
      for (int i = 8 * threadIdx.x; i < B::kHaloElements; i += 8 * P::kThreads)
        Share(B::Halo() + i, Vector<Element>{});
      __syncthreads();
    }
    AwaitPreviousKernel();
    ReleaseNextKernel();
    StageFilters();
    ForEachTile(p_, [&](const Tile<P>& tile) {
      constexpr u32 kRuns = (U::kPixels + 31) / 32;
      StageTile<false>(p_, tile);
      __syncthreads();
      ROLLED
      for (u32 n = threadIdx.x / kWarp; n < P::kGroups * kRuns;
           n += P::kThreads / kWarp)
        Multiply(n / kRuns, n % kRuns * 32);
      __syncthreads();
      FinishTile(tile);
    });
  }

 private:
  using U = Units<P>;
  using B = Buffers<P>;
  using Element = typename P::Element;
  static constexpr int kFilters = P::kBackward ? U::kFrom : U::kTo;
  static constexpr int kInputs = P::kBackward ? U::kTo : U::kFrom;
  // An odd count of vectors spreads 8 filters over all banks.
  static constexpr int kFilterPitch = U::kTaps * kInputs | 8;

  DEVICE static Element* Filter(int n) {
    return static_cast<Element*>(B::End()) + n * kFilterPitch;
  }

  DEVICE void StageFilters() const {
    constexpr u32 kOfTap = kInputs / 8, kOfFilter = U::kTaps * kOfTap;
    const int all = P::kBackward ? p_.halo_channels() : p_.own_channels();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < P::kGroups * kFilters * kOfFilter;
         i += P::kThreads) {
      const int filter = Slice(p_) * P::kGroups * kFilters + i / kOfFilter;
      const u32 tap = i % kOfFilter / kOfTap;
      Share(Filter(i / kOfFilter) + i % kOfFilter * 8,
            p_.LoadFilter(min(filter, all - 1), tap / P::Across::kTaps,
                          tap % P::Across::kTaps, i % kOfTap * 8));
    }
  }

  static constexpr int FilterOffset(int unit) {
    return 2 * (U::FilterTapOf(unit) * kInputs +
                U::ChannelOf(unit) * (P::kBackward ? kFilterPitch : 1));
  }

  DEVICE static void Multiply(int group, int first_pixel) {
    f32 sums[2][U::kColumnTiles][4] = {};
    u32 windows[2];
    UNROLL
    for (int m = 0; m < 2; ++m) {
      windows[m] = U::WindowOf(
          min(first_pixel + 16 * m + Lane() % 16, U::kPixels - 1), group);
    }
    const u32 filters = SharedAddress(Filter(group * kFilters + Lane() % 8));
    UNROLL
    for (int unit = 0; unit < U::kUnits; unit += 2) {
      // Both operands are cleared, since an infinity times 0 is no 0.
      const bool lone = unit + 1 == U::kUnits;
      u32 a[2][4];
      UNROLL
      for (int m = 0; m < 2; ++m) {
        LoadMatrices<false>(
            a[m], windows[m] + (Lane() < 16 ? U::HaloOffset(unit)
                                            : U::HaloOffset(unit + 1)));
        if (lone) a[m][2] = a[m][3] = 0;
      }
      const u32 of_unit = filters + (Lane() % 16 < 8 ? FilterOffset(unit)
                                                     : FilterOffset(unit + 1));
      UNROLL
      for (int n = 0; n < U::kColumnTiles; n += 2) {
        u32 b[4];
        LoadMatrices<P::kBackward>(
            b,
            of_unit + 2 * U::LaneColumn(n) * (P::kBackward ? 1 : kFilterPitch));
        if (lone) b[1] = b[3] = 0;
        U::MultiplyBoth(sums[0], n, a[0], b);
        U::MultiplyBoth(sums[1], n, a[1], b);
      }
    }
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const int pixel = first_pixel + 8 * i + Lane() / 4;
      if (pixel >= U::kPixels) continue;
      u32* const to =
          reinterpret_cast<u32*>(B::Own(0, pixel) + group * U::kTo) +
          Lane() % 4;
      UNROLL
      for (int n = 0; n < U::kColumnTiles; ++n)
        to[4 * n] = Pair<Element>(sums[i / 2][n][i % 2 * 2],
                                  sums[i / 2][n][i % 2 * 2 + 1]);
    }
  }

  DEVICE void FinishTile(const Tile<P>& tile) const {
    constexpr u32 kVectors = P::kOwnChannels / 8;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < U::kPixels * kVectors; i += P::kThreads) {
      const int row = tile.top + i / kVectors / P::Across::kTile;
      const int column = tile.left + i / kVectors % P::Across::kTile;
      const int channel = Slice(p_) * P::kOwnChannels + i % kVectors * 8;
      f32 sums[1][8];
      Unpack(Load<8>(B::Own(0, i / kVectors) + i % kVectors * 8), sums[0]);
      if (row < p_.own_height() && column < p_.own_width() &&
          channel < p_.own_channels())
        p_.Finish(tile.image, row, column, channel, sums);
    }
  }

  const P& p_;
};

// Gives dw, as parts [worker][filter][tap][channel] in the workspace. It owns
// dy, and the pixels are the depth. A warp keeps the sums of some units of one
// group.
template <class P>
class FilterBlock : Units<P> {
 public:
  DEVICE explicit FilterBlock(const P& p) : p_(p) {}

  DEVICE void Run() {
    if (threadIdx.x == 0)
      Share(static_cast<Element*>(B::End()), Vector<Element>{});
    UNROLL
    for (int s = 0; s < kOwnSteps; ++s)
      offsets_[s] = U::HaloOffset(FirstUnit() + 2 * s + Lane() / 8 % 2);
    AwaitPreviousKernel();
    ReleaseNextKernel();
    ForEachTile(p_, [&](const Tile<P>& tile) {
      StageTile<true>(p_, tile);
      __syncthreads();
#pragma unroll 2
      for (int pixel = 0; pixel < U::kPixels; pixel += 16)
        Multiply(tile, pixel);
      __syncthreads();
    });
    StorePart();
  }

 private:
  using U = Units<P>;
  using B = Buffers<P>;
  using Element = typename P::Element;
  static constexpr int kOwnSteps =
      (U::kSteps + P::kWarpsOfGroup - 1) / P::kWarpsOfGroup;

  DEVICE static int Group() { return threadIdx.x / kWarp / P::kWarpsOfGroup; }
  DEVICE static int FirstUnit() {
    return threadIdx.x / kWarp % P::kWarpsOfGroup * 2 * kOwnSteps;
  }

  // A pixel that dy lacks takes zeros for both operands, so that no NaN of x
  // reaches a tap that does not meet it.
  DEVICE void Multiply(const Tile<P>& tile, int first_pixel) {
    const u32 zeros = SharedAddress(B::End());
    const u32 of_a = first_pixel + Lane() / 16 * 8 + Lane() % 8;
    const u32 of_b = first_pixel + Lane() % 16;
    const bool exists = of_a < U::kPixels &&
                        tile.top + of_a / P::Across::kTile < p_.own_height() &&
                        tile.left + of_a % P::Across::kTile < p_.own_width();
    u32 b[(U::kColumnTiles + 1) / 2][4];
    UNROLL
    for (int n = 0; n < U::kColumnTiles; n += 2) {
      const u32 own =
          SharedAddress(B::Own(0, of_b) + Group() * U::kTo + U::LaneColumn(n));
      LoadMatrices<true>(b[n / 2], of_b < U::kPixels ? own : zeros);
    }
    const u32 window = U::WindowOf(of_a, Group());
    UNROLL
    for (int s = 0; s < kOwnSteps; ++s) {
      u32 a[4];
      LoadMatrices<true>(a, exists ? window + offsets_[s] : zeros);
      UNROLL
      for (int n = 0; n < U::kColumnTiles; n += 2)
        U::MultiplyBoth(sums_[s], n, a, b[n / 2]);
    }
  }

  DEVICE void StorePart() const {
    constexpr int kOfFilter = U::kTaps * U::kFrom;
    const int first_filter = (Slice(p_) * P::kGroups + Group()) * U::kTo;
    if (first_filter >= p_.own_channels()) return;
    f32* const part =
        reinterpret_cast<f32*>(p_.scratch) +
        (i64{Worker(p_)} * p_.own_channels() + first_filter + Lane() % 4 * 2) *
            kOfFilter +
        Lane() / 4;
    UNROLL
    for (int u = 0; u < 2 * kOwnSteps; ++u) {
      const int unit = FirstUnit() + u;
      if (unit >= U::kUnits) break;
      f32* const to =
          part + U::FilterTapOf(unit) * U::kFrom + U::ChannelOf(unit);
      UNROLL
      for (int i = 0; i < 2 * U::kColumnTiles; ++i)
        to[(i / 2 * 8 + i % 2) * kOfFilter] =
            sums_[u / 2][i / 2][u % 2 * 2 + i % 2];
    }
  }

  const P& p_;
  int offsets_[kOwnSteps];
  f32 sums_[kOwnSteps][U::kColumnTiles][4] = {};
};

}  // namespace convolutions

template <class P>
DEVICE void SmallGroupsImage(const P& p) {
  convolutions::ImageBlock<P>(p).Run();
}

template <class P>
DEVICE void SmallGroupsFilter(const P& p) {
  convolutions::FilterBlock<P>(p).Run();
}

}  // namespace sednn::gpu::device
