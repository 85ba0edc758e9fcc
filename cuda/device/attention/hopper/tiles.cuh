// How Hopper's attention kernels cut the scores. docs/attention.md has a
// picture.
//
// A tile is a run of rows of one head, 64 for each consumer warpgroup. Rows are
// queries, or for dk and dv keys. The other side, the columns, streams past in
// blocks. Beside what problem.cuh lists, the problem `P` has:
//
//   kOwnsKeys                  whether rows are keys
//   kGroups, kColumns          consumer warpgroups; the columns of a block
//   kHeadSize, kValueSize      rounded up to widths that `Wgmma` has
//   kKeyGroup, kValueGroup     the query heads that share a head of k, of v
//   kHasLengths                whether a sample may be shorter than its tensors
//   kVisitsAll                 whether a tile visits its hidden blocks too
//   Workspace<T>(offset)
#pragma once

#include "cuda/device/attention/problem.cuh"
#include "cuda/device/hopper/panels.cuh"

namespace sednn::gpu::device::attention {

inline constexpr f32 kLog2E = 1.44269504f;

template <class P>
inline constexpr int kTileRows = kGroupRows * P::kGroups;
template <class P>
inline constexpr int kConsumerWarps = 4 * P::kGroups;
// The query heads that one tile visits, and the heads that tiles belong to.
template <class P>
inline constexpr int kVisitedHeads = P::kOwnsKeys ? P::kKeyGroup : 1;
template <class P>
inline constexpr int kTileHeads = P::kHeads / kVisitedHeads<P>;

DEVICE int DivideUp(int a, int b) { return u32(a + b - 1) / u32(b); }

struct Tile {
  static constexpr int kNone = -1;

  Sample sample;
  int head;
  int first_row;
  int blocks;  // How many it visits, or kNone after the last tile.
  // With masks, where their list starts. Otherwise the first of them.
  int first_block;
  int unused;
};

// Without lengths, most of a sample is constant.
template <class P>
DEVICE Sample SampleOf(const P& p, const Tile& tile) {
  if constexpr (P::kHasLengths) return tile.sample;
  return p.SampleAt(tile.sample.batch);
}

// A sample's scores as rows and columns. A row sees the columns whose distance
// from it is in [low, high].
template <class P>
struct Band {
  static constexpr bool kHasWindow = P::kWindow != 0x7FFFFFFF;
  static constexpr bool kHasLookahead = P::kLookahead != 0x7FFFFFFF;
  static constexpr bool kHasLow = P::kOwnsKeys ? kHasLookahead : kHasWindow;
  static constexpr bool kHasHigh = P::kOwnsKeys ? kHasWindow : kHasLookahead;

  DEVICE explicit Band(const Sample& s)
      : rows(P::kOwnsKeys ? s.keys : s.queries),
        columns(P::kOwnsKeys ? s.queries : s.keys) {
    const int earliest = Diagonal<P>(s) - (kHasWindow ? P::kWindow - 1 : 0);
    const int latest = Diagonal<P>(s) + (kHasLookahead ? P::kLookahead : 0);
    low = P::kOwnsKeys ? -latest : earliest;
    high = P::kOwnsKeys ? -earliest : latest;
  }

  DEVICE int FirstSeenBy(int row) const {
    return kHasLow ? max(row + low, 0) : 0;
  }
  DEVICE int LastSeenBy(int row) const {
    return kHasHigh ? min(row + high, columns - 1) : columns - 1;
  }

  int rows, columns, low, high;
};

struct BlockRange {
  int first, count;
};

// The blocks in which the band and the lengths leave a tile something to see.
template <class P>
DEVICE BlockRange ReachOf(const P& p, const Sample& s, int first_row) {
  const Band<P> band(s);
  if constexpr (P::kVisitsAll) {
    const int columns = P::kPackedQueries ? s.queries : int(p.queries());
    return {0, DivideUp(columns, P::kColumns)};
  }
  const int first = band.FirstSeenBy(first_row);
  const int last =
      band.LastSeenBy(min(first_row + kTileRows<P>, band.rows) - 1);
  if (first_row >= band.rows || last < first) return {0, 0};
  const int block = u32(first) / P::kColumns;
  return {block, int(u32(last) / P::kColumns) - block + 1};
}

// A block, and a bit for each warpgroup to which the masks hide some of it.
struct Block {
  DEVICE static Block At(int index, int masked_groups) {
    return {index << 3 | masked_groups};
  }
  DEVICE int index() const { return bits >> 3; }
  DEVICE bool IsMaskedFor(int group) const { return bits >> group & 1; }

  int bits;
};

// The block of a tile's `step`. Queries start with their last keys, where a
// causal mask and a bias by distance have the largest scores.
template <class P>
DEVICE Block BlockAt(const P& p, const Tile& tile, int step) {
  const int n =
      tile.first_block + (P::kOwnsKeys ? step : tile.blocks - 1 - step);
  // The forward visits a block past the end rather than none.
  if (!P::kBackward && tile.blocks == 0)
    return Block::At(DivideUp(p.keys(), P::kColumns), 0);
  if constexpr (P::kListsBlocks)
    return p.template Workspace<Block>(p.lists_at())[n];
  return Block::At(n, P::kMasked ? (1 << P::kGroups) - 1 : 0);
}

// A run of `Rows` rows. A sample's runs have consecutive slots. In a packed
// batch some slots stay empty, so that each is found without a sum of lengths.
struct Run {
  Sample sample;
  int first_row;
  bool exists;
};

template <int Rows, bool PerKey, class P>
DEVICE int FirstSlotOf(const P& p, const Sample& s) {
  if (PerKey ? P::kPackedKeys : P::kPackedQueries)
    return u32(PerKey ? s.first_key : s.first_query) / Rows + s.batch;
  return s.batch * DivideUp(PerKey ? p.keys() : p.queries(), Rows);
}

template <int Rows, bool PerKey, class P>
DEVICE Run RunInSlot(const P& p, int slot) {
  constexpr bool kPacked = PerKey ? P::kPackedKeys : P::kPackedQueries;
  int batch = 0;
  if constexpr (kPacked) {
    for (int end = p.batch(); end - batch > 1;) {
      const int middle = (batch + end) / 2;
      const bool later =
          FirstSlotOf<Rows, PerKey>(p, p.SampleAt(middle)) > slot;
      end = later ? middle : end;
      batch = later ? batch : middle;
    }
  } else {
    batch = u32(slot) / DivideUp(PerKey ? p.keys() : p.queries(), Rows);
  }
  const Sample s = p.SampleAt(batch);
  const int run = slot - FirstSlotOf<Rows, PerKey>(p, s);
  return {s, run * Rows,
          !kPacked || u32(run) < DivideUp(PerKey ? s.keys : s.queries, Rows)};
}

// In a tensor with a row per query or key. A ragged map spares its padding.
template <bool PerKey, bool Ragged, class P>
DEVICE BoxPlace PlaceIn(const MappedRows& rows, const Sample& s, int head,
                        int row) {
  constexpr bool kPacked = PerKey ? P::kPackedKeys : P::kPackedQueries;
  if constexpr (!Ragged) return {row, 0, head, s.batch};
  return rows.RaggedPlace(kPacked ? 0 : s.batch,
                          PerKey ? s.first_key : s.first_query,
                          PerKey ? s.keys : s.queries, head, row);
}

// Stores a warp's 16 rows from `first_row` on, each times its factor. A dense
// result gets zeros in its padding.
template <class P, bool PerKey, int N, class Stage>
DEVICE void StoreRows(const Stage& staging, const MappedRows& to,
                      const Sample& s, int head, int first_row, int column,
                      const f32 (&sums)[N], const f32 (&factor)[2]) {
  constexpr bool kPacked = PerKey ? P::kPackedKeys : P::kPackedQueries;
  const int room = (PerKey ? s.keys : s.queries) - first_row - LaneRow();
  staging.template Store<2 * N>(
      to.map, column, PlaceIn<PerKey, kPacked, P>(to, s, head, first_row),
      [&](int n) {
        const u32 pair = Pair<typename P::Element>(
            sums[2 * n] * factor[n % 2], sums[2 * n + 1] * factor[n % 2]);
        return P::kHasLengths && !kPacked && room <= n % 2 * 8 ? 0 : pair;
      });
}

}  // namespace sednn::gpu::device::attention
