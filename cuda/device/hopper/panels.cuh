// Matrices of 16-bit elements, as Hopper's copy engine and tensor cores want
// them.
//
// In shared memory a matrix is made of panels: rows of 64 elements, from a
// multiple of 1,024 bytes on, in which the 16-byte word w of row r lies at
// w ^ (r % 8). One box of a tensor map fills a panel, or a run of its rows.
//
// In registers a warp owns 16 rows. A fragment is 16 of their columns: a lane's
// sums 8s to 8s + 7, or those as four pairs, which is an operand of a product.
#pragma once

#include "cuda/device/convert.cuh"
#include "cuda/device/hopper/ring.cuh"
#include "cuda/device/isa/mma.cuh"
#include "cuda/device/isa/tma.cuh"
#include "cuda/device/isa/warpgroup.cuh"
#include "cuda/device/isa/wgmma.cuh"

namespace sednn::gpu::device {

inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kWarpRows = 16;
inline constexpr int kGroupRows = 64;
inline constexpr int kWarpPanelBytes = kWarpRows * kPanelRowBytes;

constexpr int PanelsOf(int columns) {
  return (columns + kPanelColumns - 1) / kPanelColumns;
}

// For a number that is the same in all lanes. The assembler then knows it, and
// keeps what follows from it in uniform registers.
DEVICE int Uniform(int x) { return __shfl_sync(kWholeWarp, x, 0); }

// A lane's sum i lies in row `LaneRow() + 8 * HalfOf(i)` of its warp, and in
// column `LaneColumn() + ColumnOf(i)`.
DEVICE int LaneRow() { return Lane() / 4; }
DEVICE int LaneColumn() { return Lane() % 4 * 2; }
constexpr int HalfOf(int i) { return i / 2 % 2; }
constexpr int ColumnOf(int i) { return i / 4 * 8 + i % 2; }

// What a lane passes to `LoadMatrices` or `StoreMatrices` for fragment s < 4 of
// the 16 rows of a panel that start at `rows`.
DEVICE u32 FragmentAddress(u32 rows, int s) {
  const int lane = Lane();
  return rows +
         ((lane % 16 * kPanelRowBytes + ((lane / 16) ^ (lane % 8)) * 16) ^
          (s * 32));
}

// A tensor of rows, and its strides in 16-byte words.
//
// A plain map has the axes [column, row, unused, head, outer]. A ragged one has
// [column, row, word, head, back], with 2^30 rows. A run of rows is reached by
// words to its end, and from there 2^30 rows back, by a stride that overflows.
// Its end then lies at the edge of the map, past which the copy engine reads
// zeros and writes nothing. So what follows the run is never touched.
//
// The map cannot simply start before the tensor: a box that reaches outside
// faults unless the map's own address is valid.
struct MappedRows {
  static constexpr int kRaggedRows = 1 << 30;

  // The run has `length` rows from `start` on, and `row` counts within it.
  DEVICE BoxPlace RaggedPlace(int outer, int start, int length, int head,
                              int row) const {
    return {kRaggedRows - length + row,
            outer * outer_words + (start + length) * row_words, head,
            kRaggedRows};
  }

  const TensorMap& map;
  int row_words, outer_words;
};

// A matrix whose panels have `Rows` rows, as an operand of `Wgmma`.
template <Major Order, int Rows>
class Operand {
 public:
  static constexpr Major kOrder = Order;

  // A descriptor holds, in units of 16 bytes: the address, from bit 16 on the
  // distance between panels, and from bit 32 on that between groups of 8 rows.
  // Bit 62 asks for the swizzle.
  DEVICE explicit Operand(u32 address)
      : low_((address & 0x3FFFF) / 16 |
             (Order == kMajorK ? 0 : kPanelBytes / 16) << 16) {}

  // The descriptor of elements 16s to 16s + 15 of the summed axis.
  DEVICE u64 Step(int s) const {
    const int bytes = Order == kMajorK ? s / 4 * kPanelBytes + s % 4 * 32
                                       : s * kWarpPanelBytes;
    return JoinWords(low_ + bytes / 16, 8 * kPanelRowBytes / 16 | 1 << 30);
  }

 private:
  static constexpr int kPanelBytes = Rows * kPanelRowBytes;
  u32 low_;
};

// Starts d = a b, or d += a b, over `Depth` elements. `a` is an `Operand`, or
// its fragments in registers.
template <class Element, int Depth, int N, class A, class B>
DEVICE void StartProduct(f32 (&d)[N], const A& a, const B& b, bool adds) {
  UNROLL
  for (int s = 0; s < Depth / 16; ++s) {
    if constexpr (requires { A::kOrder; }) {
      Wgmma<Element, A::kOrder, B::kOrder>(d, a.Step(s), b.Step(s),
                                           adds || s > 0);
    } else {
      Wgmma<Element, B::kOrder>(d, a + 4 * s, b.Step(s), adds || s > 0);
    }
  }
}

// Starts to copy one box into each panel of a matrix with `Rows` rows.
template <int Columns, int Rows>
DEVICE void LoadPanels(u32 to, const TensorMap& map, u32 barrier, int column,
                       BoxPlace place) {
  UNROLL
  for (int n = 0; n < PanelsOf(Columns); ++n) {
    LoadBox(to + n * Rows * kPanelRowBytes, map, barrier,
            column + n * kPanelColumns, place);
  }
}

// Shared memory through which a warp sends its 16 rows to global memory, so
// that it waits for no other warp. It has room for `Panels` of those.
template <int Panels, int Stride = kWarpPanelBytes>
struct Staging {
  // `pair(n)` gives the lane's sums 2n and 2n + 1, as elements. The map's boxes
  // have 16 rows.
  template <int Columns, class PairAt>
  DEVICE void Store(const TensorMap& map, int column, BoxPlace place,
                    PairAt pair) const {
    UNROLL
    for (int first = 0; first < PanelsOf(Columns); first += Panels) {
      AwaitFree();
      UNROLL
      for (int s = 0; s < 4 * Panels; ++s) {
        const int n = 16 * first + 4 * s;
        if (4 * n >= Columns) break;
        const u32 pairs[] = {pair(n), pair(n + 1), pair(n + 2), pair(n + 3)};
        StoreMatrices(FragmentAddress(address + s / 4 * Stride, s % 4), pairs);
      }
      if (Publish()) {
        UNROLL
        for (int n = first; n < first + Panels && n < PanelsOf(Columns); ++n) {
          StoreBox(map, address + (n - first) * Stride,
                   column + n * kPanelColumns, place);
        }
        CommitStores();
      }
    }
  }

  // Adds the warp's sums to `to`, where they lie as [N / 4][lane][4].
  template <int N>
  DEVICE void Add(f32* to, const f32 (&sums)[N]) const {
    static_assert(Stride == kWarpPanelBytes &&
                  N * kWarp * 4 <= Panels * Stride);
    AwaitFree();
    UNROLL
    for (int i = 0; i < N; i += 4)
      StoreShared4(address + (i * kWarp + 4 * Lane()) * 4, sums + i);
    if (Publish()) AddBytes(to, address, N * kWarp * 4), CommitStores();
  }

  // A warp also calls it before it ends.
  DEVICE static void AwaitFree() {
    AwaitStoreReads();
    __syncwarp();
  }

  // True in the lane that is to start the copy.
  DEVICE static bool Publish() {
    PublishToAsyncReaders();
    __syncwarp();
    return ElectOne();
  }

  u32 address;
};

}  // namespace sednn::gpu::device
