// Attention in tiles, so that memory does not grow with the length. Each task
// owns what it writes, which makes the sums the same from run to run.
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "dnn/graph/strides.h"
#include "dnn/host/attention_tiles.h"
#include "dnn/ops/vector_math.h"
#include "support/cancellation.h"
#include "support/vectorized.h"

namespace sednn::host {
namespace {

// A row that sees nothing is shifted by 0, which leaves its weights 0.
template <typename T>
T Shift(T x) {
  return x == -INFINITY ? 0 : x;
}

template <typename Dense>
void Accumulate(Dense& sum, const Dense& term) {
  for (size_t i = 0; i < sum.values.size(); ++i)
    sum.values[i] += term.values[i];
}

template <typename T>
class Attention {
 public:
  Attention(const AttentionOp& op, const Call& call)
      : op_(op), s_(op.sizes), call_(call), tiles_(op, call) {}

  void Forward() const {
    Clear();
    const Dims tasks = {s_.batch, s_.heads, CeilDiv(s_.queries, kTile)};
    std::vector<T> amax_s(Product(tasks));
    std::vector<T> amax_o(amax_s.size());
    ForEachTask(tasks, /*per_key=*/false,
                [&](int64_t task, const Head& head, Span rows) {
                  amax_o[task] =
                      tiles_.Finish("o", tiles_.Number("descale_v"), head, rows,
                                    Attend(head, rows, amax_s[task]));
                });
    tiles_.StoreAmax("amax_s", amax_s);
    tiles_.StoreAmax("amax_o", amax_o);
    if (op_.has("state")) StoreRandomResults();
  }

  void Backward() const {
    Clear();
    if (Needs("dq") || tiles_.Wants("amax_dp")) QueryGradient();
    const bool together = s_.k_heads == s_.v_heads;
    if (Needs("dk")) KeyGradients(true, together && Needs("dv"));
    if (Needs("dv") && !(together && Needs("dk"))) KeyGradients(false, true);
    if (tiles_.Wants("dbias")) BiasGradient();
    if (tiles_.Wants("dsink")) SinkGradient();
    AuxGradients();
  }

 private:
  using Tiles = AttentionTiles<T>;
  using Dense = Tiles::Dense;
  using Head = Tiles::Head;

  // What the backward needs of a tile of queries.
  struct Queries {
    Span rows;
    Dense q;
    Dense d_o;
    Dense lse;
    std::vector<T> delta;
  };
  // Of one tile: the probabilities after dropout, and the gradients of the
  // scores after and before their modification.
  struct Gradients {
    Dense p;
    Dense ds;
    Dense g;
    std::vector<uint8_t> visible;
  };

  bool Needs(std::string_view gradient) const {
    return tiles_.Wants(gradient) ||
           tiles_.Wants(absl::StrCat("amax_", gradient));
  }
  T Sink(int64_t head) const {
    return tiles_.template Number<T>("sink", {head}, -INFINITY);
  }

  // Writes the padding, which no task reaches.
  void Clear() const {
    if (!op_.has_lengths()) return;
    for (const std::string_view name :
         {"o", "lse", "max", "sum", "dq", "dk", "dv"}) {
      if (tiles_.Wants(name))
        FillWith(name == "lse" || name == "max" ? -INFINITY : 0,
                 tiles_.result(name), &call_.pool);
    }
  }

  // A task per sample, head and tile of its queries or keys. `tasks` may have
  // fewer heads, and then gives the first query head of each group.
  template <typename Visit>
  void ForEachTask(const Dims& tasks, bool per_key, Visit visit) const {
    call_.pool.ParallelFor(Product(tasks), [&](int64_t task) {
      const Dims at = IndexAt(task, tasks);
      const Head head = tiles_.HeadAt(at[0], at[1] * (s_.heads / tasks[1]));
      const Span rows =
          TileAt(at[2], (per_key ? head.keys : head.queries).length);
      if (rows.size > 0) visit(task, head, rows);
    });
  }

  // A softmax over keys that arrive a tile at a time.
  struct Softmax {
    Dense max;
    Dense sum;
  };

  Softmax StartSoftmax(const Head& head, Span rows) const {
    const T sink = Sink(head.head);
    return {{rows.size, 1, std::vector<T>(rows.size, sink)},
            {rows.size, 1,
             std::vector<T>(rows.size, std::exp(sink - Shift(sink)))}};
  }

  // `start` may be combined more than once.
  template <typename Combine>
  static T Fold(const T* row, int64_t count, T start, Combine combine) {
    constexpr int kLanes = 16;
    const int64_t whole = count - count % kLanes;
    T total = start;
    Vectorized([=, &total] {
      T lanes[kLanes];
      std::fill_n(lanes, kLanes, start);
      for (int64_t j = 0; j < whole; j += kLanes) {
        for (int k = 0; k < kLanes; ++k)
          lanes[k] = combine(lanes[k], row[j + k]);
      }
      total = std::accumulate(lanes, lanes + kLanes, start, combine);
    });
    return std::accumulate(row + whole, row + count, total, combine);
  }

  static void Exponentiate(T* row, int64_t count, T shift) {
    Vectorized([=] {
      for (int64_t j = 0; j < count; ++j)
        row[j] = vector_math::exp(row[j] - shift);
    });
  }

  // Turns the scores into weights, and brings `o` to the new maximum.
  static void Absorb(Softmax& softmax, Dense& scores, Dense& o) {
    for (int64_t i = 0; i < scores.rows; ++i) {
      T& max = softmax.max(i, 0);
      const T previous = max;
      T* const row = &scores(i, 0);
      const int64_t count = scores.columns;
      max = Fold(row, count, max, [](T a, T b) { return Tiles::Max(a, b); });
      const T factor = std::exp(previous - Shift(max));
      Exponentiate(row, count, Shift(max));
      const T sum = Fold(row, count, 0, std::plus<T>());
      softmax.sum(i, 0) = softmax.sum(i, 0) * factor + sum;
      for (int64_t j = 0; j < o.columns; ++j) o(i, j) *= factor;
    }
  }

  static void Normalize(const Softmax& softmax, Dense& x) {
    for (int64_t i = 0; i < x.rows; ++i) {
      const T sum = softmax.sum.values[i];
      if (sum == 0) continue;
      for (int64_t j = 0; j < x.columns; ++j) x(i, j) /= sum;
    }
  }

  void StoreStatistics(const Head& head, Span rows, Softmax softmax) const {
    tiles_.Store("max", head, rows, softmax.max);
    tiles_.Store("sum", head, rows, softmax.sum);
    for (int64_t i = 0; i < rows.size; ++i)
      softmax.max(i, 0) =
          Shift(softmax.max(i, 0)) + std::log(softmax.sum(i, 0));
    tiles_.Store("lse", head, rows, softmax.max);
  }

  // FP8 rounds the final probabilities, so it passes over the keys twice.
  Dense Attend(const Head& head, Span rows, T& amax_s) const {
    const Dense q = tiles_.Load("q", head, rows);
    Softmax softmax = StartSoftmax(head, rows);
    Dense o = {rows.size, s_.value_size};
    const auto for_each_tile = [&](auto visit) {
      ForEachTile({0, head.keys.length}, [&](Span keys) {
        if (tiles_.Hides(head, rows, keys)) return;
        typename Tiles::Scores tile =
            tiles_.ScoresOf(head, rows, keys, q, tiles_.Load("k", head, keys));
        visit(keys, tile);
      });
    };
    if (op_.is_fp8())
      for_each_tile(
          [&](Span, Tiles::Scores& tile) { Absorb(softmax, tile.score, o); });
    for_each_tile([&](Span keys, Tiles::Scores& tile) {
      Dense& weights = tile.score;
      if (op_.is_fp8()) {
        for (int64_t i = 0; i < rows.size; ++i)
          Exponentiate(&weights(i, 0), keys.size, Shift(softmax.max(i, 0)));
        Normalize(softmax, weights);
      } else {
        Absorb(softmax, weights, o);
      }
      for (size_t i = 0; i < weights.values.size(); ++i)
        weights.values[i] *= tile.dropout.values[i];
      if (op_.is_fp8()) amax_s = Tiles::Max(amax_s, Tiles::Amax(weights));
      tiles_.Quantize("s", op_.dtype(), weights);
      Accumulate(o, Tiles::Times(weights.matrix(),
                                 tiles_.Load("v", head, keys).matrix()));
    });
    if (!op_.is_fp8()) Normalize(softmax, o);
    StoreStatistics(head, rows, softmax);
    return o;
  }

  void StoreRandomResults() const {
    if (tiles_.Wants("next_state")) {
      const TensorView& next = tiles_.result("next_state");
      const int64_t state[] = {
          tiles_.State(0),
          static_cast<int64_t>(static_cast<uint64_t>(tiles_.State(1)) + 1)};
      WriteRow(kI64, next.data, 0, next.strides[0], 2, state);
    }
    if (!tiles_.Wants("keep")) return;
    const TensorView& keep = tiles_.result("keep");
    const Dims rows = {s_.batch, s_.heads, s_.queries};
    call_.pool.ParallelFor(Product(rows), [&](int64_t row) {
      const Dims at = IndexAt(row, rows);
      std::vector<T> drawn(s_.keys);
      tiles_.Draw({at[0], at[1], at[2], {0, s_.keys}}, drawn.data());
      WriteRow(keep.type.dtype, keep.data, OffsetOf(at, keep.strides),
               keep.strides[3], s_.keys, drawn.data());
    });
  }

  Queries LoadQueries(const Head& head, Span rows) const {
    Queries queries = {
        rows, tiles_.Load("q", head, rows), tiles_.Load("do", head, rows),
        tiles_.Load("lse", head, rows), std::vector<T>(rows.size)};
    Dense o = tiles_.Load("o", head, rows);
    const T descale_do = tiles_.Number("descale_do");
    const T descale_o = tiles_.Number("descale_o");
    for (T& x : queries.d_o.values) x *= descale_do;
    for (size_t i = 0; i < o.values.size(); ++i)
      o.values[i] *= queries.d_o.values[i] * descale_o;
    for (int64_t i = 0; i < rows.size; ++i)
      queries.delta[i] =
          Fold(o.values.data() + i * o.columns, o.columns, 0, std::plus<T>());
    return queries;
  }

  Gradients GradientsOf(const Head& head, const Queries& queries, Span keys,
                        const Dense& k) const {
    auto tile = tiles_.ScoresOf(head, queries.rows, keys, queries.q, k);

    Gradients out = {
        std::move(tile.score),
        Tiles::Times(queries.d_o.matrix(),
                     tiles_.Load("v", head, keys).matrix().Transposed()),
        std::move(tile.slope), tile.visible};
    const T scale = tiles_.Number("scale");
    const T descale_v = tiles_.Number("descale_v");
    for (int64_t i = 0; i < queries.rows.size; ++i) {
      T* const p = &out.p(i, 0);
      T* const ds = &out.ds(i, 0);
      T* const g = &out.g(i, 0);
      const T* const keep = &tile.dropout(i, 0);
      const uint8_t* const visible = &tile.visible[i * keys.size];
      Exponentiate(p, keys.size, Shift(queries.lse.values[i]));
      Vectorized([=, delta = queries.delta[i]] {
        for (int64_t j = 0; j < keys.size; ++j) {
          const T weight = p[j],
                  term = weight * (ds[j] * descale_v * keep[j] - delta);
          p[j] = visible[j] ? weight : 0;
          ds[j] = visible[j] ? term : 0;
        }
        for (int64_t j = 0; j < keys.size; ++j) p[j] *= keep[j];
        for (int64_t j = 0; j < keys.size; ++j) g[j] *= ds[j] * scale;
      });
    }
    return out;
  }

  void QueryGradient() const {
    const Dims tasks = {s_.batch, s_.heads, CeilDiv(s_.queries, kTile)};
    std::vector<T> amax_dp(Product(tasks));
    std::vector<T> amax(amax_dp.size());
    ForEachTask(
        tasks, /*per_key=*/false,
        [&](int64_t task, const Head& head, Span rows) {
          const Queries queries = LoadQueries(head, rows);
          Dense sum = {rows.size, s_.head_size};
          ForEachTile({0, head.keys.length}, [&](Span keys) {
            if (tiles_.Hides(head, rows, keys)) return;
            const Dense k = tiles_.Load("k", head, keys);
            Gradients tile = GradientsOf(head, queries, keys, k);

            if (op_.is_fp8())
              amax_dp[task] = Tiles::Max(amax_dp[task], Tiles::Amax(tile.g));
            tiles_.Quantize("dp", op_.operand_types.at("do").dtype, tile.g);
            Accumulate(sum, Tiles::Times(tile.g.matrix(), k.matrix()));
          });
          amax[task] = tiles_.Finish("dq", tiles_.Number("descale_k"), head,
                                     rows, std::move(sum));
        });
    tiles_.StoreAmax("amax_dp", amax_dp);
    tiles_.StoreAmax("amax_dq", amax);
  }

  // For both at once, k and v must have as many heads.
  void KeyGradients(bool of_k, bool of_v) const {
    const int64_t heads = of_k ? s_.k_heads : s_.v_heads;
    const Dims tasks = {s_.batch, heads, CeilDiv(s_.keys, kTile)};
    std::vector<T> amax_dk(Product(tasks)), amax_dv(Product(tasks));
    const auto add = [&](Dense& sum, std::string_view name,
                         std::string_view like, Dense& weights,
                         const Dense& rows) {
      tiles_.Quantize(name, op_.operand_types.at(like).dtype, weights);
      Accumulate(sum,
                 Tiles::Times(weights.matrix().Transposed(), rows.matrix()));
    };
    const auto visit = [&](int64_t task, const Head& first, Span keys) {
      Dense dk = {keys.size, s_.head_size}, dv = {keys.size, s_.value_size};
      for (Head head = first; head.head < first.head + s_.heads / heads;
           ++head.head) {
        const Dense k = tiles_.Load("k", head, keys);
        ForEachTile({0, head.queries.length}, [&](Span rows) {
          if (tiles_.Hides(head, rows, keys)) return;
          const Queries queries = LoadQueries(head, rows);
          Gradients tile = GradientsOf(head, queries, keys, k);
          if (of_k) add(dk, "dp", "do", tile.g, queries.q);
          if (of_v) add(dv, "s", "q", tile.p, queries.d_o);
        });
      }
      if (of_k) {
        amax_dk[task] = tiles_.Finish("dk", tiles_.Number("descale_q"), first,
                                      keys, std::move(dk));
      }
      if (of_v)
        amax_dv[task] = tiles_.Finish("dv", 1, first, keys, std::move(dv));
    };
    ForEachTask(tasks, /*per_key=*/true, visit);
    if (of_k) tiles_.StoreAmax("amax_dk", amax_dk);
    if (of_v) tiles_.StoreAmax("amax_dv", amax_dv);
  }

  // A task owns a tile of the gradient, and visits all tiles of scores that it
  // was broadcast to.
  void BiasGradient() const {
    const TensorView& dbias = tiles_.result("dbias");
    const Dims strides = BroadcastStrides(dbias.type.dims, dbias.strides, 4);
    const Dims dims = DimsAtRank(dbias.type.dims, 4);
    const Dims tasks = {dims[0], dims[1], CeilDiv(dims[2], kTile),
                        CeilDiv(dims[3], kTile)};
    Dims repeats = {s_.batch, s_.heads, CeilDiv(s_.queries, kTile),
                    CeilDiv(s_.keys, kTile)};
    for (int axis = 0; axis < 4; ++axis) repeats[axis] /= tasks[axis];
    call_.pool.ParallelFor(Product(tasks), [&](int64_t task) {
      const Dims own = IndexAt(task, tasks);
      Dense sum = {TileAt(own[2], dims[2]).size, TileAt(own[3], dims[3]).size};
      for (int64_t n = 0; n < Product(repeats); ++n) {
        const Dims at = IndexAt(n, repeats);
        const Head head = tiles_.HeadAt(own[0] + at[0], own[1] + at[1]);
        const Span rows = TileAt(own[2] + at[2], head.queries.length);
        const Span keys = TileAt(own[3] + at[3], head.keys.length);
        if (rows.size <= 0 || keys.size <= 0 || tiles_.Hides(head, rows, keys))
          continue;
        Gradients tile = GradientsOf(head, LoadQueries(head, rows), keys,
                                     tiles_.Load("k", head, keys));
        for (int64_t i = 0; i < rows.size * keys.size; ++i) {
          sum(i / keys.size % sum.rows, i % keys.size % sum.columns) +=
              tile.ds.values[i];
        }
      }
      StoreBlock(sum.values, {{dbias.type.dtype, dims}, strides, dbias.data},
                 OffsetOf({own[0], own[1]}, strides), TileAt(own[2], dims[2]),
                 TileAt(own[3], dims[3]));
    });
  }

  void SinkGradient() const {
    const TensorView& dsink = tiles_.result("dsink");
    call_.pool.ParallelFor(s_.heads, [&](int64_t h) {
      double sum = 0;
      for (int64_t batch = 0; batch < s_.batch; ++batch) {
        const Head head = tiles_.HeadAt(batch, h);
        ForEachTile({0, head.queries.length}, [&](Span rows) {
          const Queries queries = LoadQueries(head, rows);
          for (int64_t i = 0; i < rows.size; ++i)
            sum -= std::exp(Sink(h) - Shift(queries.lse.values[i])) *
                   queries.delta[i];
        });
      }
      WriteRow(dsink.type.dtype, dsink.data, h * dsink.strides[0], 1, 1, &sum);
    });
  }

  // The terms of the tile at this sample, head and tile of queries and keys.
  std::vector<typename Tiles::AuxTerms> AuxTermsAt(const Dims& at) const {
    const Head head = tiles_.HeadAt(at[0], at[1]);
    const Span rows = TileAt(at[2], head.queries.length);
    const Span keys = TileAt(at[3], head.keys.length);
    if (rows.size <= 0 || keys.size <= 0 || tiles_.Hides(head, rows, keys))
      return {};
    const Queries queries = LoadQueries(head, rows);
    const Dense k = tiles_.Load("k", head, keys);
    const Gradients tile = GradientsOf(head, queries, keys, k);
    return tiles_.AuxTermsOf(head, rows, keys, queries.q, k, tile.visible,
                             tile.ds);
  }

  // Any score may read any element of a table, so no task can own one. Instead
  // a few tiles are computed at once, and their terms are added in order.
  void AuxGradients() const {
    constexpr int64_t kTilesAtOnce = 32;
    ByName<std::vector<double>> sums;
    for (const std::string_view aux : kAuxOperands) {
      if (tiles_.Wants(absl::StrCat("d", aux)))
        sums[aux].resize(op_.operand_types.at(aux).elements());
    }
    if (sums.empty()) return;
    const Dims tiles = {s_.batch, s_.heads, CeilDiv(s_.queries, kTile),
                        CeilDiv(s_.keys, kTile)};
    for (int64_t first = 0; first < Product(tiles) && CheckCancelled().ok();
         first += kTilesAtOnce) {
      std::vector<std::vector<typename Tiles::AuxTerms>> computed(
          std::min(kTilesAtOnce, Product(tiles) - first));
      call_.pool.ParallelFor(std::ssize(computed), [&](int64_t n) {
        computed[n] = AuxTermsAt(IndexAt(first + n, tiles));
      });
      for (const auto& [aux, positions, values] : std::views::join(computed)) {
        std::vector<double>& sum = sums.at(aux);
        for (size_t i = 0; i < positions.size(); ++i) {
          if (positions[i] >= 0) sum[positions[i]] += values[i];
        }
      }
    }
    for (auto& [aux, sum] : sums) {
      const TensorView& gradient = tiles_.result(absl::StrCat("d", aux));
      const Dims& dims = gradient.type.dims;
      CopyElements({{kF64, dims}, RowMajorStrides(dims), sum.data()}, gradient,
                   &call_.pool);
    }
  }

  const AttentionOp& op_;
  const AttentionSizes& s_;
  const Call& call_;
  Tiles tiles_;
};

template <typename T>
void RunIn(const AttentionOp& op, const Call& call) {
  const Attention<T> attention(op, call);
  op.backward ? attention.Backward() : attention.Forward();
}

}  // namespace

void Run(const AttentionOp& op, const Call& call) {
  NeedsDouble(call) ? RunIn<double>(op, call) : RunIn<float>(op, call);
}

}  // namespace sednn::host
