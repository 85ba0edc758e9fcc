// The text of the attention kernels. attention_writer.h declares the constants
// and lambdas that it uses.
//
// A block of four warps owns 64 queries, or for dk and dv 64 keys, and a slice
// of the result's columns. The other side passes by in tiles of `kOthers` rows,
// and heads in chunks of `kChunk` columns. No two blocks write one element, so
// the results repeat from run to run.
#pragma once

#include <string_view>

namespace sednn::gpu::attention_source {

inline constexpr std::string_view kRows = R"cuda(
constexpr int kThreads = 128;

struct Sample {
  DEVICE int shift() const { return kBottomRight ? keys - queries : 0; }
  DEVICE bool Sees(int i, int j) const {
    return i < queries && j < keys && j - i - shift() <= kLookahead && j - i - shift() > -kWindow;
  }

  int batch, first_query, query_room, queries, first_key, key_room, keys;
};

// `at(sample, query head, row)` gives a row's address, or null if there is none.
// `Wide` rows are of `Element`s, in whole 16-byte words.
template <int Heads, int Width, i64 Step, bool Wide, class At> struct Rows {
  static constexpr int kHeads = Heads, kWidth = Width;
  static constexpr i64 kStep = Step;
  static constexpr bool kWide = Wide;
  At at;
};
template <int Heads, int Width, i64 Step, bool Wide, class At> DEVICE auto MakeRows(At at) {
  return Rows<Heads, Width, Step, Wide, At>{at};
}

DEVICE T Lowest() { return __uint_as_float(0xFF800000); }
// A row that sees nothing is shifted by 0, which leaves its weights 0.
DEVICE T Shift(T x) { return x == Lowest() ? 0 : x; }
DEVICE T Exp(T x) { return sizeof(Element) == 2 ? T(__expf(x)) : exp(x); }

// Fills rows [from, to) of all heads. The block does one of `parts` shares.
template <class R, class Value>
DEVICE void Clear(R rows, const Sample& s, i64 from, i64 to, Value value, i64 part, i64 parts) {
  for (i64 n = part * 4 + threadIdx.x / 32; n < (to - from) * R::kHeads; n += parts * 4) {
    const int head = n % R::kHeads * (kHeads / R::kHeads);
    auto* const row = rows.at(s, head, from + n / R::kHeads);
    for (int c = threadIdx.x % 32; c < R::kWidth; c += 32) Set(row[c * R::kStep], T(value(head)));
  }
}
)cuda";

inline constexpr std::string_view kTiles = R"cuda(
// The extra word spreads a column over all banks.
constexpr int kPerWord = 16 / sizeof(Element), kPitch = kChunk + kPerWord;
using Tile = Element (*)[kPitch];
using Scores = T[kOthers / 8][4];
using Sums = T[kChunksPerSlice][kChunk / 8][4];

struct alignas(16) Shared {
  Element own[kOwnTiles][64][kPitch], other[kOthers][kPitch];
  T lse[64], delta[64];
};

// Rows from `first` on, of a sample that has `length`.
struct Span { int head, first, length; };

#define EACH_SCORE UNROLL for (int n = 0; n < kOthers / 8; ++n) UNROLL for (int e = 0; e < 4; ++e)
#define EACH_SUM UNROLL for (int p = 0; p < kChunksPerSlice; ++p) \
  UNROLL for (int n = 0; n < kChunk / 8; ++n) UNROLL for (int e = 0; e < 4; ++e)
DEVICE int OwnRow(int e) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + e / 2 * 8; }
DEVICE int Column(int n, int e) { return 8 * n + threadIdx.x % 4 * 2 + e % 2; }

template <bool First, class A, class B> DEVICE auto Pick(A a, B b) {
  if constexpr (First) return a; else return b;
}
DEVICE T MaxOrNan(T a, T b) { return a > b || a != a ? a : b; }
DEVICE T Max(T a, T b) { return kStoresMax ? MaxOrNan(a, b) : fmax(a, b); }
template <class Combine> DEVICE T AlongRow(T x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}

// Dropout's factors. Unrolled, the generator would take seconds to compile.
template <class At> DEVICE void Draw(Scores& keep, At at) {
#pragma unroll 1
  for (int m = 0; m < kOthers / 2; ++m) keep[m / 4][m % 4] = at(m / 4, m % 4);
}

// Magnitudes and their NaN order as their bits do.
DEVICE void Raise(f32* amax, T x) {
  if (amax == nullptr) return;
  x = AllReduce<32>(x, [](T a, T b) { return MaxOrNan(a, b); });
  if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<unsigned*>(amax), __float_as_uint(x) & 0x7FFFFFFF);
}

// The rows of the other side that the block's may see.
struct Reach {
  DEVICE Reach(const Sample& s, i64 own) {
    const i64 last = min(own + 64, i64(kOwnsKeys ? s.keys : s.queries)) - 1;
    const i64 others = last < own ? 0 : kOwnsKeys ? s.queries : s.keys;
    const i64 shift = kOwnsKeys ? -s.shift() : s.shift();
    const i64 before = kOwnsKeys ? kLookahead : kWindow - 1, after = kOwnsKeys ? kWindow - 1 : kLookahead;
    begin = Clamp(own + shift - before, 0, others) / kOthers * kOthers;
    end = Clamp(last + shift + after + 1, 0, others);
  }
  int begin, end;
};

// Copies a chunk of `Count` rows. What is past the length or the width is 0.
template <int Count, class R> DEVICE void Stage(Tile tile, R rows, const Sample& s, Span span, int column) {
  constexpr int kWords = kChunk / kPerWord;
#pragma unroll(R::kWide ? 8 : 1)
  for (int n = 0; n < Count * kWords; n += kThreads) {
    const int r = (n + threadIdx.x) / kWords, c = (n + threadIdx.x) % kWords * kPerWord;
    if (Count * kWords % kThreads != 0 && r >= Count) break;
    const auto* const row = span.first + r < span.length ? rows.at(s, span.head, span.first + r) : nullptr;
    union { uint4 word; Element elements[kPerWord]; } piece = {};
    if constexpr (R::kWide) {
      if (row != nullptr && column + c < R::kWidth) piece.word = *reinterpret_cast<const uint4*>(row + column + c);
    } else {
      UNROLL for (int i = 0; i < kPerWord; ++i) {
        if (row != nullptr && column + c + i < R::kWidth) Set(piece.elements[i], Widen(row[(column + c + i) * R::kStep]));
      }
    }
    *reinterpret_cast<uint4*>(&tile[r][c]) = piece.word;
  }
}

// The dot products of the block's rows of `a` with a tile's of `b`. Unless
// `fresh`, `own` has been given the former before.
template <class A, class B>
DEVICE void Dots(Scores& x, Tile own, Tile other, const Sample& s, A a, Span of_a, B b, Span of_b, bool fresh) {
  EACH_SCORE x[n][e] = 0;
#pragma unroll 1
  for (int column = 0; column < A::kWidth; column += kChunk) {
    __syncthreads();
    if (fresh || !kResident) Stage<64>(own, a, s, of_a, column);
    Stage<kOthers>(other, b, s, of_b, column);
    __syncthreads();
    AddDots<(A::kWidth < kChunk ? (A::kWidth + 15) / 16 * 16 : kChunk)>(x, own + threadIdx.x / 32 * 16, other);
  }
}

// Adds a tile's rows of `b`, weighted. With `Staged`, `other` holds them.
template <bool Staged, class B>
DEVICE void Mix(Sums& sums, const Scores& weights, Tile other, const Sample& s, B b, Span of_b, int column) {
  UNROLL for (int p = 0; p < kChunksPerSlice; ++p) {
    if constexpr (!Staged) {
      __syncthreads();
      Stage<kOthers>(other, b, s, of_b, column + p * kChunk);
      __syncthreads();
    }
    AddWeighted(sums[p], weights, other);
  }
}

// Stores the sums in the first `stored` rows, with 0 for padding.
template <class R>
DEVICE void Finish(const Sums& sums, R rows, const Sample& s, Span span, int stored, int column, T descale, T scale, f32* amax) {
  T largest = 0;
  UNROLL for (int half = 0; half < 4; half += 2) {
    const int i = span.first + OwnRow(half);
    auto* const row = i < stored ? rows.at(s, span.head, i) : nullptr;
    EACH_SUM {
      const int c = column + p * kChunk + Column(n, e);
      if (e / 2 * 2 != half || c >= R::kWidth) continue;
      const T value = i < span.length ? sums[p][n][e] * descale : 0;
      if (kFp8) largest = MaxOrNan(largest, fabs(value));
      if (row != nullptr) Set(row[c * R::kStep], value * scale);
    }
  }
  Raise(amax, largest);
}
)cuda";

// Starts the forward and the three gradients. Under a causal mask the last
// queries and the first keys have the most to do, so they go first.
inline constexpr std::string_view kPlaceBlock = R"cuda(
  const int kTileCount = ((kOwnsKeys ? kKeys : kQueries) + 63) / 64;
  const int column = blockIdx.x % kSlices * kChunksPerSlice * kChunk;
  const int tile = blockIdx.x / kSlices % kTileCount;
  const int first_head = blockIdx.x / kSlices / kTileCount % (kHeads / kGroup) * kGroup;
  const Sample s = sample(blockIdx.x / kSlices / kTileCount / (kHeads / kGroup));
  const Span own = {first_head, (kOwnsKeys ? tile : kTileCount - 1 - tile) * 64, kOwnsKeys ? s.keys : s.queries};
  const int stored = (kOwnsKeys ? kPackedKeys : kPackedQueries) ? own.length : kOwnsKeys ? kKeys : kQueries;
  if (own.first >= stored) return;
  const Reach reach(s, own.first);
  Sums sums = {};
  bool fresh = true;
)cuda";

// A softmax over keys that arrive a tile at a time. FP8 rounds the final
// probabilities, so it finds the sums in a round of its own.
inline constexpr std::string_view kForward = R"cuda(
  __shared__ Shared shared;
  const int h = own.head;
  T top[2] = {sink(h), sink(h)}, total[2], inverse[2];
  total[0] = total[1] = threadIdx.x % 4 == 0 ? exp(top[0] - Shift(top[0])) : 0;
  T largest = 0;
  UNROLL for (int round = 0; round <= kFp8; ++round) {
    for (int j0 = reach.begin; j0 < reach.end; j0 += kOthers) {
      if (!in_block(s.batch, h, own.first / 128, j0 / 128)) continue;
      const Span keys = {h, j0, s.keys};
      const bool whole = s.Sees(own.first, j0 + kOthers - 1) && s.Sees(own.first + 63, j0);
      Scores x;
      Dots(x, shared.own[0], shared.other, s, q, own, k, keys, fresh);
      fresh = false;
      EACH_SCORE {
        const int i = own.first + OwnRow(e), j = j0 + Column(n, e);
        x[n][e] = whole || s.Sees(i, j) ? score(s.batch, h, i, j, x[n][e]) : Lowest();
      }
      if (round == 0) {
        T factor[2] = {top[0], top[1]};
        EACH_SCORE top[e / 2] = Max(top[e / 2], x[n][e]);
        UNROLL for (int r = 0; r < 2; ++r) {
          top[r] = AlongRow(top[r], [](T a, T b) { return Max(a, b); });
          total[r] *= factor[r] = Exp(factor[r] - Shift(top[r]));
        }
        EACH_SCORE total[e / 2] += x[n][e] = Exp(x[n][e] - Shift(top[e / 2]));
        if (kFp8) continue;
        EACH_SUM sums[p][n][e] *= factor[e / 2];
      }
      Scores keep;
      if constexpr (kDropout) Draw(keep, [&](int n, int e) {
        const int i = own.first + OwnRow(e), j = j0 + Column(n, e);
        return s.Sees(i, j) ? T(kept(s.batch, h, i, j)) : 1;
      });
      EACH_SCORE {
        if (kFp8) x[n][e] = Exp(x[n][e] - Shift(top[e / 2])) * inverse[e / 2];
        if (kDropout) x[n][e] *= keep[n][e];
        if (kFp8) largest = MaxOrNan(largest, fabs(x[n][e]));
        if (kFp8) x[n][e] = Round<Probability>(x[n][e] * scale_s);
      }
      Mix<false>(sums, x, shared.other, s, v, keys, column);
    }
    UNROLL for (int r = 0; r < 2 && round == 0; ++r) {
      total[r] = AlongRow(total[r], [](T a, T b) { return a + b; });
      inverse[r] = total[r] == 0 ? 1 : 1 / total[r];
    }
  }
  EACH_SUM sums[p][n][e] *= kFp8 ? 1 : inverse[e / 2];
  Finish(sums, o, s, own, stored, column, descale_s * descale_v, scale_o, amax_o);
  Raise(amax_s, largest);
  UNROLL for (int r = 0; r < 2; ++r) {
    const int i = own.first + OwnRow(2 * r);
    if (column != 0 || threadIdx.x % 4 != 0 || i >= stored) continue;
    if (i >= s.queries) top[r] = Lowest(), total[r] = 0;  // Padding has no sink.
    if (auto* to = lse.at(s, h, i)) *to = Shift(top[r]) + log(total[r]);
    if (auto* to = row_max.at(s, h, i)) *to = top[r];
    if (auto* to = row_sum.at(s, h, i)) *to = total[r];
  }
)cuda";

// Each row's sum of o times its gradient, by a warp.
inline constexpr std::string_view kDelta = R"cuda(
  const i64 row = i64(blockIdx.x) * 4 + threadIdx.x / 32;
  if (row >= i64(kBatch) * kHeads * kQueries) return;
  const Sample s = sample(row / kQueries / kHeads);
  const int h = row / kQueries % kHeads, i = row % kQueries;
  if (i >= s.queries) return;
  T sum = 0;
  for (int c = threadIdx.x % 32; c < o.kWidth; c += 32) {
    sum += Widen(o.at(s, h, i)[c * o.kStep]) * Widen(d_o.at(s, h, i)[c * d_o.kStep]);
  }
  sum = AllReduce<32>(sum, [](T a, T b) { return a + b; });
  if (threadIdx.x % 32 == 0) *delta.at(s, h, i) = sum * descale_o * descale_do;
)cuda";

// `weigh` gives one tile of what this pass sums: the probabilities for dv, the
// gradients of the scores for dbias, and those of the products for dq and dk.
inline constexpr std::string_view kWeigh = R"cuda(
  __shared__ Shared shared;
  T largest = 0;
  const auto weigh = [&](Scores& x, const Sample& s, int h, int i0, int j0, bool fresh) {
    const Span queries = {h, i0, s.queries}, keys = {h, j0, s.keys};
    const Span own = kOwnsKeys ? keys : queries, others = kOwnsKeys ? queries : keys;
    const bool whole = s.Sees(i0, j0 + (kOwnsKeys ? 64 : kOthers) - 1) && s.Sees(i0 + (kOwnsKeys ? kOthers : 64) - 1, j0);
    __syncthreads();
    if (const int i = i0 + threadIdx.x; threadIdx.x < 64 && i < s.queries && (fresh || kOwnsKeys)) {
      shared.lse[threadIdx.x] = Shift(Widen(*lse.at(s, h, i)));
      if (kPass != kDv) shared.delta[threadIdx.x] = *delta.at(s, h, i);
    }
    Scores dp, keeps;
    if constexpr (kDropout) Draw(keeps, [&](int n, int e) {
      const int i = i0 + (kOwnsKeys ? Column(n, e) : OwnRow(e)), j = j0 + (kOwnsKeys ? OwnRow(e) : Column(n, e));
      return s.Sees(i, j) ? T(kept(s.batch, h, i, j)) : 1;
    });
    if (kPass != kDv) {
      Dots(dp, shared.own[kOwnTiles - 1], shared.other, s, Pick<kOwnsKeys>(v, d_o), own, Pick<kOwnsKeys>(d_o, v), others, fresh);
    }
    Dots(x, shared.own[0], shared.other, s, Pick<kOwnsKeys>(k, q), own, Pick<kOwnsKeys>(q, k), others, fresh);
    EACH_SCORE {
      const int row = kOwnsKeys ? Column(n, e) : OwnRow(e);
      const int i = i0 + row, j = j0 + (kOwnsKeys ? OwnRow(e) : Column(n, e));
      T weight = 0;
      if (whole || s.Sees(i, j)) {
        const T p = Exp(score(s.batch, h, i, j, x[n][e]) - shared.lse[row]), keep = kDropout ? keeps[n][e] : 1;
        weight = kPass == kDv ? p * keep : p * (dp[n][e] * (descale_do * descale_v) * keep - shared.delta[row]);
        if (kPass == kDq || kPass == kDk) weight *= slope(s.batch, h, i, j, x[n][e]);
      }
      if (kFp8 && kPass == kDv) weight = Round<Probability>(weight * scale_s);
      if (kFp8 && kPass == kDq) largest = MaxOrNan(largest, fabs(weight * scale));
      if (kFp8 && (kPass == kDq || kPass == kDk)) weight = Round<Gradient>(weight * scale * scale_dp);
      x[n][e] = weight;
    }
  };
)cuda";

inline constexpr std::string_view kGradient = R"cuda(
  const auto mixed = Pick<kPass == kDv>(d_o, Pick<kOwnsKeys>(q, k));
  for (int h = first_head; h < first_head + kGroup; ++h) {
    // The group may share a head of one of k and v, and not of the other.
    fresh |= k.kHeads != v.kHeads;
    for (int other = reach.begin; other < reach.end; other += kOthers) {
      const int i0 = kOwnsKeys ? other : own.first, j0 = kOwnsKeys ? own.first : other;
      if (!in_block(s.batch, h, i0 / 128, j0 / 128)) continue;
      Scores x;
      weigh(x, s, h, i0, j0, fresh);
      fresh = false;
      Mix<kPass != kDv && q.kWidth <= kChunk>(sums, x, shared.other, s, mixed, {h, other, kOwnsKeys ? s.queries : s.keys}, column);
    }
  }
  const T of_scores = kFp8 ? descale_dp : scale;
  if (kPass == kDq) Finish(sums, dq, s, own, stored, column, of_scores * descale_k, scale_dq, amax_dq);
  if (kPass == kDk) Finish(sums, dk, s, own, stored, column, of_scores * descale_q, scale_dk, amax_dk);
  if (kPass == kDv) Finish(sums, dv, s, own, stored, column, descale_s * descale_do, scale_dv, amax_dv);
  if (kPass == kDq) Raise(amax_dp, largest);
)cuda";

// A block owns a tile of the gradient, whose dims are `bias`, and visits all
// tiles of scores that it was broadcast to.
inline constexpr std::string_view kBiasGradient = R"cuda(
  constexpr int kRowTiles = (bias[2] + 63) / 64, kColumnTiles = (bias[3] + kOthers - 1) / kOthers;
  const int j_own = blockIdx.x % kColumnTiles * kOthers, i_own = blockIdx.x / kColumnTiles % kRowTiles * 64;
  const int h_own = blockIdx.x / kColumnTiles / kRowTiles % bias[1], b_own = blockIdx.x / kColumnTiles / kRowTiles / bias[1];
  Scores sums = {};
  for (int b = b_own; b < kBatch; b += bias[0]) {
    const Sample s = sample(b);
    for (int h = h_own; h < kHeads; h += bias[1]) {
      for (int i0 = i_own; i0 < s.queries; i0 += kRowTiles * 64) {
        const Reach reach(s, i0);
        for (int j0 = j_own; j0 < reach.end; j0 += kColumnTiles * kOthers) {
          if (j0 < reach.begin || !in_block(b, h, i0 / 128, j0 / 128)) continue;
          Scores x;
          weigh(x, s, h, i0, j0, true);
          EACH_SCORE sums[n][e] += x[n][e];
        }
      }
    }
  }
  __shared__ T tile[64][kOthers];
  EACH_SCORE tile[OwnRow(e)][Column(n, e)] = sums[n][e];
  __syncthreads();
  for (int n = threadIdx.x; n < 64 * kOthers; n += kThreads) {
    const int i = n / kOthers, j = n % kOthers;
    if (i_own + i >= bias[2] || j_own + j >= bias[3]) continue;
    T sum = 0;
    for (int r = i; r < (bias[2] == 1 ? 64 : i + 1); ++r) {
      for (int c = j; c < (bias[3] == 1 ? kOthers : j + 1); ++c) sum += tile[r][c];
    }
    store_dbias(b_own, h_own, i_own + i, j_own + j, sum);
  }
)cuda";

// A block per head.
inline constexpr std::string_view kSinkGradient = R"cuda(
  const int h = blockIdx.x;
  f64 sum = 0;
  for (int b = 0; b < kBatch; ++b) {
    const Sample s = sample(b);
    for (int i = threadIdx.x; i < s.queries; i += kThreads) {
      sum -= exp(sink(h) - Shift(Widen(*lse.at(s, h, i)))) * *delta.at(s, h, i);
    }
  }
  sum = AllReduce<kThreads>(sum, [](f64 a, f64 b) { return a + b; });
  if (threadIdx.x == 0) store_dsink(h, sum);
)cuda";

}  // namespace sednn::gpu::attention_source
