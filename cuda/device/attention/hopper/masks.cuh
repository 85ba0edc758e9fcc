// What the masks hide, as squares and as bits. The problem also has:
//
//   kMasked                       if there is a mask, block mask or mask_mod
//   Visible(sample, head, query, key)     what the first and the last leave
//   kListsBlocks                  if not, a tile tests every score in its reach
//   kMaskSamples, kMaskHeads, kMaskQueries     whether they differ along these
//   kinds_at()                    a byte for each square of 64 x 64 scores
//   kStoresBits, bits_at()        a bit for each score, unless that is too much
#pragma once

#include "cuda/device/attention/hopper/tiles.cuh"
#include "cuda/device/isa/arithmetic.cuh"
#include "cuda/device/isa/launch.cuh"

namespace sednn::gpu::device::attention {

inline constexpr int kSquare = 64;
// A word of bits holds 32 keys, in the order in which philox16 gives them.
constexpr int BitOfKey(u32 key) { return key / 4 + key % 4 * 8; }

enum SquareKind { kSomeVisible = 1, kSomeHidden = 2 };

template <class P>
class MaskPlane {
 public:
  DEVICE MaskPlane(const P& p, int batch, int head)
      : p_(p),
        plane_((P::kMaskSamples ? batch : 0) * (P::kMaskHeads ? P::kHeads : 1) +
               (P::kMaskHeads ? head : 0)) {}

  // In squares.
  DEVICE static int Height(const P& p) {
    return P::kMaskQueries ? DivideUp(p.queries(), kSquare) : 1;
  }
  DEVICE static int Width(const P& p) { return DivideUp(p.keys(), kSquare); }

  // Past an end, these two repeat the last.
  DEVICE u8& Kind(int down, int across) const {
    const i64 row = i64(plane_) * Height(p_) + min(down, Height(p_) - 1);
    return p_.template Workspace<u8>(
        p_.kinds_at())[row * Width(p_) + min(across, Width(p_) - 1)];
  }
  DEVICE u32& Word(int query, int word) const {
    const int rows = P::kMaskQueries ? int(p_.queries()) : 1;
    const int words = 2 * Width(p_);
    const i64 row = i64(plane_) * rows + min(query, rows - 1);
    return p_.template Workspace<u32>(
        p_.bits_at())[row * words + min(word, words - 1)];
  }

 private:
  const P& p_;
  int plane_;
};

// Whether the block mask or the band hides a whole square.
template <class P>
DEVICE bool IsSkipped(const P& p, int batch, int head, int query, int key) {
  if (!p.InBlock(batch, head, query / kMaskBlock, key / kMaskBlock))
    return true;
  // Then the band differs among the scores that share the square.
  if (!P::kMaskQueries || (P::kBottomRight && P::kHasLengths)) return false;
  const int distance =
      key - query - (P::kBottomRight ? p.keys() - p.queries() : 0);
  return distance - kSquare >= P::kLookahead ||
         distance + kSquare - 1 <= -P::kWindow;
}

// Finds each square's kind, and its bits. A block takes a few neighbouring
// squares at a time, and each of its warps 16 queries of those. So what the
// masks read for a query or for a key serves many scores.
template <class P>
DEVICE void ClassifySquares(const P& p) {
  AwaitPreviousKernel();
  ReleaseNextKernel();
  constexpr int kAtOnce = 4, kWords = 2 * kAtOnce;
  constexpr int kHeads = P::kMaskHeads ? P::kHeads : 1;
  constexpr int kRows = P::kMaskQueries ? kWarpRows : 1;
  const u32 width = DivideUp(MaskPlane<P>::Width(p), kAtOnce),
            height = MaskPlane<P>::Height(p);
  const u32 count = (P::kMaskSamples ? p.batch() : 1) * kHeads * height * width;
  const int last_query = p.queries() - 1, last_key = p.keys() - 1;
  const int warp = threadIdx.x / kWarp;
  __shared__ __align__(16) u32 bits[4][kWarpRows][kWords];
  __shared__ u32 kinds[4];
  for (u32 n = blockIdx.x; n < count; n += gridDim.x) {
    const int across = n % width * kAtOnce, down = n / width % height;
    const int h = n / width / height % kHeads, b = n / width / height / kHeads;
    const int query = down * kSquare + warp * kWarpRows, key = across * kSquare;
    // The lane stores this word of every fourth query.
    const int word = Lane() % kWords, square = word / 2;
    const bool exists = key + square * kSquare <= last_key;
    const bool skipped =
        !exists || IsSkipped(p, b, h, down * kSquare, key + square * kSquare);
    if (!__all_sync(kWholeWarp, skipped)) {
      int keys[kWords];  // Each gives the lane's bit.
      UNROLL
      for (int w = 0; w < kWords; ++w)
        keys[w] = min(key + 32 * w + Lane() % 8 * 4 + Lane() / 8, last_key);
#pragma unroll 4
      for (int i = 0; i < kRows; ++i) {
        u32 row[kWords];
        UNROLL
        for (int w = 0; w < kWords; ++w)
          row[w] = __ballot_sync(
              kWholeWarp, p.Visible(b, h, min(query + i, last_query), keys[w]));
        UNROLL
        for (int w = 0; w < kWords; ++w) {
          if (Lane() == 0) bits[warp][i][w] = row[w];
        }
      }
    }
    __syncwarp();
    const MaskPlane<P> plane(p, b, h);
    u32 kind = 0;
    for (int i = Lane() / kWords; i < kRows; i += kWarp / kWords) {
      const u32 visible = skipped ? 0 : bits[warp][i][word];
      kind |=
          (visible != 0 ? kSomeVisible : 0) | (~visible != 0 ? kSomeHidden : 0);
      if (P::kStoresBits && exists &&
          query + i <= (P::kMaskQueries ? last_query : 0))
        plane.Word(query + i, 2 * across + word) = visible;
    }
    const u32 of_warp = __reduce_or_sync(kWholeWarp, kind << 8 * square);
    if (Lane() == 0) kinds[warp] = of_warp;
    __syncthreads();
    if (threadIdx.x < kWords && word % 2 == 0 && exists)
      plane.Kind(down, across + square) =
          (kinds[0] | kinds[1] | kinds[2] | kinds[3]) >> 8 * square;
    __syncthreads();
  }
}

}  // namespace sednn::gpu::device::attention
