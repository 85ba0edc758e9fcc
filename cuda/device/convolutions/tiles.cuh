// What convolutions over channels-last tiles share.
//
// A block owns tiles of pixels in a slice of the channels. For each it stages
// the halo in shared memory: the pixels of the other image that their windows
// meet. A forward owns y and stages x. A gradient may own x and stage dy,
// spread out by the stride, and is then a forward with the taps reversed. The
// problem has:
//
//   Element, kThreads, Down, Across        the last two are an `Axis` each
//   kStageLanes
//   slices(), images(), own_height(), own_width(), own_channels()
//   halo_height(), halo_width(), halo_channels()
//   kOwnChannels, kHaloChannels            of a slice
//   kOwnPitch, kHaloPitch                  elements between staged pixels
//   kCopiesOwn, kCopiesHalo                whether that image is an input
//   LoadOwn, LoadHalo(image, row, column, channel)    each gives a vector, or
//                                          if it is copied, its address
//   Finish(image, row, column, channel, sums[1][lanes])
#pragma once

#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/isa/memory.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device::convolutions {

// Own pixel j of a tile meets, with its tap t, position j Step + t Dilation of
// the halo. Only every `Spread`th position holds a pixel, and the rest hold 0.
// `Tile` is a multiple of `Spread`.
template <int Tile, int Taps = 1, int Step = 1, int Spread = 1,
          int Dilation = 1, int Padding = 0, bool Reversed = false>
struct Axis {
  static constexpr int kTile = Tile, kTaps = Taps, kStep = Step;
  static constexpr int kSpread = Spread, kDilation = Dilation;
  using Own = Axis<Tile>;

  static constexpr int Span(int pixels) {
    return (pixels - 1) * Step + (Taps - 1) * Dilation + 1;
  }
  static constexpr int kSpan = Span(Tile);
  // The first position with a pixel, and how many have one.
  static constexpr int kFirst = (Padding % Spread + Spread) % Spread;
  static constexpr int kPixels = (kSpan - kFirst + Spread - 1) / Spread;

  static constexpr bool Holds(int position) {
    return position % Spread == kFirst;
  }
  // In the filter.
  static constexpr int Tap(int t) { return Reversed ? Taps - 1 - t : t; }
  // The pixel at a position that holds one, for own pixels from `origin` on.
  static constexpr int Source(int origin, int position) {
    return origin * Step / Spread + (position - Padding) / Spread;
  }
};

template <class P>
struct Tile {
  using Int = typename P::Int;

  DEVICE static u32 TilesDown(const P& p) {
    return (u32(p.own_height()) + P::Down::kTile - 1) / P::Down::kTile;
  }
  DEVICE static u32 TilesAcross(const P& p) {
    return (u32(p.own_width()) + P::Across::kTile - 1) / P::Across::kTile;
  }

  DEVICE Tile(const P& p, u32 index)
      : image(index / TilesAcross(p) / TilesDown(p)),
        top(index / TilesAcross(p) % TilesDown(p) * P::Down::kTile),
        left(index % TilesAcross(p) * P::Across::kTile) {}

  int image, top, left;
};

// Neighbouring blocks take the slices of one tile. The blocks of a slice are
// its workers, and take the tiles in turn.
template <class P>
DEVICE int Slice(const P& p) {
  return blockIdx.x % u32(p.slices());
}
template <class P>
DEVICE int Worker(const P& p) {
  return blockIdx.x / u32(p.slices());
}

template <class P, class Visit>
DEVICE void ForEachTile(const P& p, Visit visit) {
  const u32 count =
      p.images() * Tile<P>::TilesDown(p) * Tile<P>::TilesAcross(p);
  ROLLED
  for (u32 index = Worker(p); index < count;
       index += gridDim.x / u32(p.slices()))
    visit(Tile<P>(p, index));
}

// The tile's buffers, which start the block's shared memory.
template <class P>
struct Buffers {
  using Element = typename P::Element;
  static constexpr int kHaloElements =
      (P::Down::kSpan * P::Across::kSpan * P::kHaloPitch + 7) / 8 * 8;
  static constexpr int kOwnElements =
      (P::Down::kTile * P::Across::kTile * P::kOwnPitch + 7) / 8 * 8;

  DEVICE static Element* Halo(int row = 0, int column = 0) {
    return reinterpret_cast<Element*>(DynamicShared()) +
           (row * P::Across::kSpan + column) * P::kHaloPitch;
  }
  DEVICE static Element* Own(int row = 0, int column = 0) {
    return Halo() + kHaloElements +
           (row * P::Across::kTile + column) * P::kOwnPitch;
  }
  DEVICE static void* End() { return Own() + kOwnElements; }
};

// Stages `Channels` of an image from `first_channel` on, with zeros outside it.
// All of a batch's loads start before the first is used, so none is left out:
// one that is not wanted loads the image's first pixel.
template <class P, class Down, class Across, int Channels, int Pitch,
          bool Copies, class Load>
DEVICE void Stage(typename P::Element* to, const Tile<P>& tile, int height,
                  int width, int channels, int first_channel, Load load) {
  constexpr int kLanes = P::kStageLanes;
  constexpr u32 kVectors = Channels / kLanes, kTeams = P::kThreads / kVectors;
  constexpr u32 kPixels = Down::kPixels * Across::kPixels;
  constexpr int kTurns = kPixels == 0 ? 1 : (kPixels + kTeams - 1) / kTeams;
  constexpr int kBatches = (kTurns + P::kStageBatch - 1) / P::kStageBatch;
  constexpr int kBatch = (kTurns + kBatches - 1) / kBatches;
  const int top = Down::Source(tile.top, Down::kFirst);
  const int left = Across::Source(tile.left, Across::kFirst);
  const int in_slice = threadIdx.x % kVectors * kLanes;
  if (threadIdx.x >= kTeams * kVectors || first_channel + in_slice >= channels)
    return;
  const auto place_of = [&](u32 pixel) {
    const u32 position =
        Down::kSpread * Across::kSpread == 1
            ? pixel
            : (Down::kFirst + pixel / Across::kPixels * Down::kSpread) *
                      Across::kSpan +
                  Across::kFirst + pixel % Across::kPixels * Across::kSpread;
    return to + position * Pitch + in_slice;
  };
  const auto fetch = [&](u32 pixel, bool& inside) {
    const u32 row = top + pixel / Across::kPixels;
    const u32 column = left + pixel % Across::kPixels;
    inside = pixel < kPixels && row < height && column < width;
    const bool any = Copies || inside;  // A copy of zeros reads nothing.
    return load(tile.image, any ? row : 0, any ? column : 0,
                first_channel + in_slice);
  };
  if constexpr (Copies) {
#pragma unroll 4
    for (u32 pixel = threadIdx.x / kVectors; pixel < kPixels; pixel += kTeams) {
      bool inside;
      const auto* const from = fetch(pixel, inside);
      CopyAsync<kLanes * sizeof(*to)>(SharedAddress(place_of(pixel)), from,
                                      inside);
    }
  } else {
    ROLLED
    for (u32 first = threadIdx.x / kVectors; first < kPixels;
         first += kBatch * kTeams) {
      Vector<typename P::Element, kLanes> vectors[kBatch];
      bool inside[kBatch];
      UNROLL
      for (int n = 0; n < kBatch; ++n)
        vectors[n] = fetch(first + n * kTeams, inside[n]);
      UNROLL
      for (int n = 0; n < kBatch; ++n) {
        if (const u32 pixel = first + n * kTeams; pixel < kPixels)
          Share(place_of(pixel), KeptIf(inside[n], vectors[n]));
      }
    }
  }
}

// Stages the halo, and with `Own` the tile's own pixels too. The block must
// then synchronize.
template <bool Own, class P>
DEVICE void StageTile(const P& p, const Tile<P>& tile) {
  if constexpr (Own) {
    Stage<P, typename P::Down::Own, typename P::Across::Own, P::kOwnChannels,
          P::kOwnPitch, P::kCopiesOwn>(
        Buffers<P>::Own(), tile, p.own_height(), p.own_width(),
        p.own_channels(), Slice(p) * P::kOwnChannels,
        [&](auto... at) { return p.LoadOwn(at...); });
  }
  Stage<P, typename P::Down, typename P::Across, P::kHaloChannels,
        P::kHaloPitch, P::kCopiesHalo>(
      Buffers<P>::Halo(), tile, p.halo_height(), p.halo_width(),
      p.halo_channels(), Slice(p) * P::kHaloChannels,
      [&](auto... at) { return p.LoadHalo(at...); });
  CommitCopies();
  AwaitCopies<0>();
}

}  // namespace sednn::gpu::device::convolutions
