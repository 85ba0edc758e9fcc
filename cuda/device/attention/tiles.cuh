// What the forward and the gradients share.
//
// A block of four warps owns 64 queries, or for dk and dv 64 keys, and a slice
// of the result's columns. The other side passes by in tiles, and a head's
// columns in chunks. No two blocks write one element, so the results repeat
// from run to run. The problem `P` also gives the tiling:
//
//   kPass                     which result the kernel computes
//   kGroup                    the query heads that a block visits
//   kOthers                   the rows in a tile of the other side
//   kChunk, kChunksPerSlice, kSlices
//   kOwnTiles                 how many tensors' own rows are in shared memory
//   kResident                 whether those are loaded only once
#pragma once

#include "cuda/device/attention/problem.cuh"
#include "cuda/device/formulas.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/device/vectors.cuh"
#include "cuda/device/warp_product.cuh"

namespace sednn::gpu::device::attention {

inline constexpr int kOwnRows = 64;

enum class Pass { kForward, kDq, kDk, kDv, kDbias };

template <class P>
inline constexpr bool kOwnsKeys =
    P::kPass == Pass::kDk || P::kPass == Pass::kDv;

// The extra word spreads a column over all banks.
template <class P>
using TileRow = typename P::Element[P::kChunk + kWidest<typename P::Element>];

// In a lane's registers, as warp_product.cuh lays them out.
template <class P>
using Scores = typename P::T[P::kOthers / 8][4];
template <class P>
using Sums = typename P::T[P::kChunksPerSlice][P::kChunk / 8][4];

template <class P>
struct alignas(16) SharedTiles {
  TileRow<P> own[P::kOwnTiles][kOwnRows];
  TileRow<P> other[P::kOthers];
  typename P::T lse[kOwnRows];
  typename P::T delta[kOwnRows];
};

// The place in the block's tile of a lane's element [n][e].
DEVICE int OwnRow(int e) {
  return threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4 + e / 2 * 8;
}
DEVICE int Column(int n, int e) { return 8 * n + threadIdx.x % 4 * 2 + e % 2; }

// Combines `x` over the four lanes that share a row.
template <class T, class Combine>
DEVICE T AlongRow(T x, Combine combine) {
  return ReduceOverLanes(x, combine, 1, 4);
}

template <class P, class T>
DEVICE T Exp(T x) {
  return sizeof(typename P::Element) == 2 ? T(__expf(x)) : exp(x);
}

// Rows from `first` on, of a sample that has `length`.
struct Span {
  int head, first, length;
};

// The rows of the other side that the block's, from `own` on, may see.
template <class P>
struct Reach {
  DEVICE Reach(const Sample& s, i64 own) {
    constexpr bool kKeys = kOwnsKeys<P>;
    const i64 last = min(own + kOwnRows, i64(kKeys ? s.keys : s.queries)) - 1;
    const i64 others = last < own ? 0 : kKeys ? s.queries : s.keys;
    const i64 shift = kKeys ? -Diagonal<P>(s) : Diagonal<P>(s);
    const i64 before = kKeys ? P::kLookahead : P::kWindow - 1;
    const i64 after = kKeys ? P::kWindow - 1 : P::kLookahead;
    begin = Clamp(own + shift - before, 0, others) / P::kOthers * P::kOthers;
    end = Clamp(last + shift + after + 1, 0, others);
  }

  int begin, end;
};

// What this block owns. Under a causal mask the last queries and the first keys
// have the most to do, so they go first.
template <class P>
struct Owned {
  DEVICE explicit Owned(const P& p) {
    constexpr bool kKeys = kOwnsKeys<P>;
    constexpr int kGroups = P::kHeads / P::kGroup;
    const int room = kKeys ? p.keys() : p.queries();
    const int tiles = (room + kOwnRows - 1) / kOwnRows;
    const int tile = blockIdx.x / P::kSlices % tiles;
    const unsigned group = blockIdx.x / P::kSlices / tiles;
    column = blockIdx.x % P::kSlices * P::kChunksPerSlice * P::kChunk;
    sample = p.SampleAt(group / kGroups);
    rows = {int(group % kGroups * P::kGroup),
            (kKeys ? tile : tiles - 1 - tile) * kOwnRows,
            kKeys ? sample.keys : sample.queries};
    stored = (kKeys ? P::kPackedKeys : P::kPackedQueries) ? rows.length : room;
  }

  DEVICE bool empty() const { return rows.first >= stored; }

  Sample sample;
  Span rows;   // With the first of its heads.
  int column;  // The first of its slice.
  int stored;  // The rows that the result has for the sample, with padding.
};

// Dropout's factors. Unrolled, the generator would take seconds to compile.
template <class T, int N, class At>
DEVICE void Draw(T (&keep)[N][4], At at) {
  ROLLED
  for (int m = 0; m < 4 * N; ++m) keep[m / 4][m % 4] = at(m / 4, m % 4);
}

// Magnitudes and their NaN order as their bits do.
template <class T>
DEVICE void RaiseAmax(f32* amax, T x) {
  if (amax == nullptr) return;
  x = ReduceOverLanes(x, [](T a, T b) { return MaxOrNan(a, b); });
  if (threadIdx.x % kWarp == 0)
    atomicMax(reinterpret_cast<u32*>(amax), __float_as_uint(x) & 0x7FFFFFFF);
}

// Copies a chunk of `Count` rows. What is past the length or the width is 0.
template <class P, int Count, class R>
DEVICE void Stage(TileRow<P>* tile, R rows, const Sample& s, Span span,
                  int column) {
  using Element = typename P::Element;
  constexpr int N = kWidest<Element>, kWords = P::kChunk / N;
#pragma unroll(R::kWide ? 8 : 1)
  for (int n = 0; n < Count * kWords; n += kThreads) {
    const int r = (n + threadIdx.x) / kWords,
              c = (n + threadIdx.x) % kWords * N;
    if (Count * kWords % kThreads != 0 && r >= Count) break;
    const auto* const row = span.first + r < span.length
                                ? rows.at(s, span.head, span.first + r)
                                : nullptr;
    Vector<Element> word = {};
    if constexpr (R::kWide) {
      word =
          Load<N>(row + column + c, row != nullptr && column + c < R::kWidth);
    } else {
      UNROLL
      for (int i = 0; i < N; ++i) {
        if (row != nullptr && column + c + i < R::kWidth)
          Set(word.lanes[i], Widen(row[(column + c + i) * R::kStep]));
      }
    }
    reinterpret_cast<Words<Element, N>&>(tile[r][c]) =
        reinterpret_cast<Words<Element, N>&>(word);
  }
}

// The dot products of the block's rows of `a` with a tile's of `b`. Unless
// `fresh`, `own` has been given the former before.
template <class P, class A, class B>
DEVICE void Dots(Scores<P>& x, TileRow<P>* own, TileRow<P>* other,
                 const Sample& s, A a, Span of_a, B b, Span of_b, bool fresh) {
  constexpr int kDepth =
      A::kWidth < P::kChunk ? (A::kWidth + 15) / 16 * 16 : P::kChunk;
  FOR_EACH_ELEMENT(x, n, e) x[n][e] = 0;
  ROLLED
  for (int column = 0; column < A::kWidth; column += P::kChunk) {
    __syncthreads();
    if (fresh || !P::kResident) Stage<P, kOwnRows>(own, a, s, of_a, column);
    Stage<P, P::kOthers>(other, b, s, of_b, column);
    __syncthreads();
    AddDots<kDepth>(x, own + threadIdx.x / kWarp * 16, other);
  }
}

// Adds a tile's rows of `b`, weighted. With `Staged`, `other` holds them.
template <class P, bool Staged, class B>
DEVICE void Mix(Sums<P>& sums, const Scores<P>& weights, TileRow<P>* other,
                const Sample& s, B b, Span of_b, int column) {
  UNROLL
  for (int chunk = 0; chunk < P::kChunksPerSlice; ++chunk) {
    if constexpr (!Staged) {
      __syncthreads();
      Stage<P, P::kOthers>(other, b, s, of_b, column + chunk * P::kChunk);
      __syncthreads();
    }
    AddWeighted(sums[chunk], weights, other);
  }
}

// Stores the sums times `descale` and `scale`, with 0 for padding. The amax is
// of the values before `scale`.
template <class P, class R, class T = typename P::T>
DEVICE void StoreSums(const Sums<P>& sums, R rows, const Owned<P>& own,
                      T descale, T scale, f32* amax) {
  T largest = 0;
  UNROLL
  for (int half = 0; half < 4; half += 2) {
    const int i = own.rows.first + OwnRow(half);
    auto* const row =
        i < own.stored ? rows.at(own.sample, own.rows.head, i) : nullptr;
    UNROLL
    for (int chunk = 0; chunk < P::kChunksPerSlice; ++chunk) {
      FOR_EACH_ELEMENT(sums[chunk], n, e) {
        const int c = own.column + chunk * P::kChunk + Column(n, e);
        if (e / 2 * 2 != half || c >= R::kWidth) continue;
        const T value = i < own.rows.length ? sums[chunk][n][e] * descale : 0;
        if (P::kFp8) largest = MaxOrNan(largest, fabs(value));
        if (row != nullptr) Set(row[c * R::kStep], value * scale);
      }
    }
  }
  RaiseAmax(amax, largest);
}

}  // namespace sednn::gpu::device::attention
