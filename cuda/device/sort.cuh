// A stable merge sort of each row. `SortTiles` makes short sorted runs in
// shared memory, and each `MergeRuns` after it joins groups of them.
//
// What is sorted are entries of a key and its position in the row, so no two
// are equal. A run keeps only as many as are wanted in the end. The runs of a
// row lie `stride` entries apart, and the rows `pitch`. The problem `p` has:
//
//   Key, Int                       u32 or u64; the type of indices
//   rows()
//   next_stride(), next_pitch()    of the runs that this kernel makes
//   to()                           where they go, unless it is the last
//   kIsLast                        whether it leaves one run, and instead calls
//   Place(row, rank, position)     or, with kGroups,
//   Place(rank, position, first, end), where [first, end) are the ranks of all
//                                  entries with that key
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// Unsigned integers in the order of the numbers. NaN is the greatest, and the
// two zeros are equal.
template <class Key>
DEVICE Key OrderedBits(i64 x) {
  return Key(x) ^ Key(1) << (kBits<Key> - 1);
}
template <class Key, class T>
DEVICE Key OrderedBits(T x) {
  constexpr Key kSign = Key(1) << (kBits<Key> - 1);
  const Key bits = reinterpret_cast<const Key&>(x);
  return x != x ? ~Key(0) : x < 0 ? ~bits : bits | kSign;
}

template <class Key>
struct alignas(8) SortEntry {
  DEVICE bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }

  Key key;
  u32 position;
};

template <class Entry, class Int>
DEVICE Int CountBelow(const Entry* run, Int size, Entry entry) {
  Int low = 0;
  while (size > 0) {
    const Int half = size / 2;
    const bool past = run[low + half] < entry;
    low += past ? half + 1 : 0;
    size = past ? size - half - 1 : half;
  }
  return low;
}

// `rank_of` counts the entries of the new run that are below any other.
template <class Problem, class Int, class Entry, class RankOf>
DEVICE void EmitEntry(const Problem& p, Int row, Int run, Int rank, Entry entry,
                      RankOf rank_of) {
  if (rank >= p.next_stride()) return;
  if constexpr (!Problem::kIsLast) {
    reinterpret_cast<Entry*>(
        p.to())[row * p.next_pitch() + run * p.next_stride() + rank] = entry;
  } else if constexpr (Problem::kGroups) {
    p.Place(rank, entry.position, rank_of(Entry{entry.key, 0}),
            rank_of(Entry{entry.key, u32(p.next_stride())}));
  } else {
    p.Place(row, rank, entry.position);
  }
}

// A block sorts `kTile` entries as runs of `kRun`, by a bitonic network. Both
// are powers of two, and a thread takes two entries. It also needs:
//
//   length(), KeyAt(row, position)
template <class Problem>
DEVICE void SortTiles(const Problem& p) {
  using Int = typename Problem::Int;
  using Key = typename Problem::Key;
  using Entry = SortEntry<Key>;
  constexpr int kTile = Problem::kTile, kRun = Problem::kRun;
  const Int runs = (p.length() + kRun - 1) / kRun;
  const auto run_of = [&](int i) {
    return Int(blockIdx.x) * (kTile / kRun) + i / kRun;
  };

  __shared__ Entry tile[kTile];
  for (int i = threadIdx.x; i < kTile; i += kTile / 2) {
    const Int row = run_of(i) / runs;
    const Int position = run_of(i) % runs * kRun + i % kRun;
    const bool exists = row < p.rows() && position < p.length();
    tile[i] = {exists ? p.KeyAt(row, position) : ~Key(0), u32(position)};
  }
  for (int size = 2; size <= kRun; size *= 2) {
    for (int step = size / 2; step > 0; step /= 2) {
      __syncthreads();
      const int low = 2 * threadIdx.x - (threadIdx.x & (step - 1));
      const int high = step == size / 2 ? low ^ (size - 1) : low + step;
      const Entry a = tile[low], b = tile[high];
      if (b < a) tile[low] = b, tile[high] = a;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kTile; i += kTile / 2) {
    const Int row = run_of(i) / runs;
    if (row >= p.rows() || Int(tile[i].position) >= p.length()) continue;
    EmitEntry(p, row, run_of(i) % runs, Int(i % kRun), tile[i], [&](Entry x) {
      return CountBelow(tile + i / kRun * kRun, Int(kRun), x);
    });
  }
}

// A thread finds one entry's rank among `kWays` runs, by a binary search in
// each. It also needs:
//
//   from(), stride(), pitch()      of the runs that it reads
template <class Problem>
DEVICE void MergeRuns(const Problem& p) {
  using Int = typename Problem::Int;
  using Entry = SortEntry<typename Problem::Key>;
  const Int thread = Int(blockIdx.x) * blockDim.x + threadIdx.x;
  const Int row = thread / p.pitch(), stride = p.stride();
  if (row >= p.rows()) return;
  const Entry* const runs =
      reinterpret_cast<const Entry*>(p.from()) + row * p.pitch();
  const Int group = thread % p.pitch() / stride / Problem::kWays;
  const auto rank_of = [&](Entry x) {
    Int rank = 0;
    Int start = group * Problem::kWays * stride;
    for (int way = 0; way < Problem::kWays && start < p.pitch(); ++way) {
      const Int size = min(i64(stride), i64(p.pitch() - start));
      rank += CountBelow(runs + start, size, x);
      start += size;
    }
    return rank;
  };
  const Entry own = runs[thread % p.pitch()];
  EmitEntry(p, row, group, rank_of(own), own, rank_of);
}

}  // namespace sednn::gpu::device
