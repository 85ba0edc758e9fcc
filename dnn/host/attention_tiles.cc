#include "dnn/host/attention_tiles.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"

namespace sednn::host {
namespace {

Graph WithSlope(const Subgraph& mod, const std::optional<Subgraph>& given) {
  GraphBuilder builder;
  ByName<Value> inputs = {{"score", builder.Input("score", kF64, {})}};
  for (const auto names :
       {absl::MakeSpan(kScoreAxes), absl::MakeSpan(kAuxOperands)}) {
    for (const std::string_view name : names) {
      if (Reads(mod, name) || Reads(given, name))
        inputs[name] = builder.Input(std::string(name), kF64, {});
    }
  }
  const auto [score, slope, reads] = ApplyScoreMod(mod, given, inputs);
  builder.Output("score", score);
  builder.Output("slope", slope);
  return std::move(builder).Build().value();
}

// Evaluates pointwise nodes over `rows`, which holds a row for each input.
template <typename T>
void EvaluateRows(const Graph& graph, int64_t count,
                  std::vector<std::vector<T>>& rows) {
  for (const Node& node : graph.nodes()) {
    std::vector<T>& y = rows[node.results[0]];
    y.assign(count,
             static_cast<T>(ConstantValue(graph, node.results[0]).value_or(0)));
    const auto x = [&](size_t i) {
      return rows[node.operands[std::min(i, node.operands.size() - 1)]].data();
    };
    const auto* op = node.op.As<PointwiseOp>();
    if (node.op.As<ConvertOp>()) std::copy_n(x(0), count, y.begin());
    if (op == nullptr) continue;
    if (op->mode->real.defined()) {
      op->mode->real(x(0), x(1), x(2), y.data(), count, op->parameters);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      y[i] = static_cast<T>(op->mode->integer.template operator()<int64_t>(
          x(0)[i] != 0, x(1)[i] != 0));
    }
  }
}

double AlibiSlope(int64_t head, int64_t heads) {
  const auto n = static_cast<double>(std::bit_floor<uint64_t>(heads));
  const auto h = static_cast<double>(head);
  return std::exp2(-8 * (h < n ? h + 1 : h - n + 0.5) / n);
}

}  // namespace

template <typename T>
AttentionTiles<T>::AttentionTiles(const AttentionOp& op, const Call& call)
    : op_(op), out_(op.NamedResults(call.out)) {
  for (const OperandSpec& spec : op.Info().operands) {
    if (op.has(spec.name)) in_.emplace(spec.name, call.in[in_.size()]);
  }
  if (op.score_mod) score_mod_ = WithSlope(*op.score_mod, op.score_slope);
}

template <typename T>
bool AttentionTiles<T>::Wants(std::string_view result) const {
  return out_.contains(result) && out_.at(result).data != nullptr;
}

template <typename T>
template <typename U>
U AttentionTiles<T>::Number(std::string_view operand, const Dims& index,
                            U otherwise) const {
  if (!op_.has(operand)) return otherwise;
  const TensorView& x = in_.at(operand);
  const Dims strides =
      BroadcastStrides(x.type.dims, x.strides, static_cast<int>(index.size()));
  ReadRow(x.type.dtype, x.data, OffsetOf(index, strides), 1, 1, &otherwise);
  return otherwise;
}

template <typename T>
auto AttentionTiles<T>::ExtentOf(std::string_view lengths,
                                 std::string_view offsets,
                                 std::string_view packed, int64_t batch,
                                 int64_t most) const -> Extent {
  int64_t start = 0;
  if (op_.has(offsets)) {
    const auto bound = [&](int64_t i) {
      return std::clamp<int64_t>(Number<int64_t>(offsets, {i}), 0,
                                 in_.at(packed).type.dims[2]);
    };
    start = bound(batch);
    most = std::clamp<int64_t>(bound(batch + 1) - start, 0, most);
  }
  return {start, std::clamp<int64_t>(Number<int64_t>(lengths, {batch}, most), 0,
                                     most)};
}

template <typename T>
auto AttentionTiles<T>::HeadAt(int64_t batch, int64_t head) const -> Head {
  return {batch, head,
          ExtentOf("q_lengths", "q_offsets", "q", batch, op_.sizes.queries),
          ExtentOf("kv_lengths", "kv_offsets", op_.has("k_pages") ? "v" : "k",
                   batch, op_.sizes.keys)};
}

template <typename T>
std::optional<int64_t> AttentionTiles<T>::RowOffset(std::string_view name,
                                                    const TensorView& tensor,
                                                    const Head& head,
                                                    int64_t row) const {
  const Dims& dims = tensor.type.dims;
  int64_t outer = head.batch;
  const RowStorage storage = op_.StorageOf(name);
  if (storage == RowStorage::kPacked) {
    outer = 0;
    row += (AttentionOp::HasRowPerKey(name) ? head.keys : head.queries).start;
  } else if (storage == RowStorage::kPaged) {
    outer = Number<int64_t>(name == "k" ? "k_pages" : "v_pages",
                            {head.batch, row / dims[2]});
    if (outer < 0 || outer >= dims[0]) return std::nullopt;
    row %= dims[2];
  }
  return outer * tensor.strides[0] +
         head.head / (op_.sizes.heads / dims[1]) * tensor.strides[1] +
         row * tensor.strides[2];
}

template <typename T>
auto AttentionTiles<T>::Load(std::string_view operand, const Head& head,
                             Span rows) const -> Dense {
  const TensorView& x = in_.at(operand);
  Dense dense = {rows.size, x.type.rank() == 4 ? x.type.dims[3] : 1};
  for (int64_t i = 0; i < rows.size; ++i) {
    if (const auto offset = RowOffset(operand, x, head, rows.start + i)) {
      ReadRow(x.type.dtype, x.data, *offset, x.strides.back(), dense.columns,
              &dense(i, 0));
    }
  }
  return dense;
}

template <typename T>
void AttentionTiles<T>::Store(std::string_view result, const Head& head,
                              Span rows, const Dense& values) const {
  if (!Wants(result)) return;
  const TensorView& y = out_.at(result);
  for (int64_t i = 0; i < rows.size; ++i) {
    if (const auto offset = RowOffset(result, y, head, rows.start + i)) {
      WriteRow(y.type.dtype, y.data, *offset, y.strides.back(), values.columns,
               &values.values[i * values.columns]);
    }
  }
}

template <typename T>
T AttentionTiles<T>::Finish(std::string_view result, T descale,
                            const Head& head, Span rows, Dense values) const {
  for (T& x : values.values) x *= descale;
  const T amax = Amax(values);
  const T scale = Number(absl::StrCat("scale_", result));
  for (T& x : values.values) x *= scale;
  Store(result, head, rows, values);
  return amax;
}

template <typename T>
void AttentionTiles<T>::StoreAmax(std::string_view result,
                                  const std::vector<T>& magnitudes) const {
  if (Wants(result))
    FillWith(Amax({1, std::ssize(magnitudes), magnitudes}), out_.at(result),
             nullptr);
}

template <typename T>
std::vector<T> AttentionTiles<T>::Row(std::string_view operand,
                                      const Head& head, int64_t query,
                                      Span keys) const {
  const TensorView& x = in_.at(operand);
  const Dims strides = BroadcastStrides(x.type.dims, x.strides, 4);
  std::vector<T> row(keys.size);
  ReadRow(x.type.dtype, x.data,
          OffsetOf({head.batch, head.head, query, keys.start}, strides),
          strides[3], keys.size, row.data());
  return row;
}

template <typename T>
void AttentionTiles<T>::Modify(const Head& head, int64_t query, Span keys,
                               T* scores, T* slopes) const {
  const T scale = Number("scale") * Number("descale_q") * Number("descale_k");
  for (int64_t j = 0; j < keys.size; ++j) scores[j] *= scale;
  std::fill_n(slopes, keys.size, 1);
  if (score_mod_) {
    std::vector<std::vector<T>> rows(score_mod_->values().size());
    for (const Port& input : score_mod_->inputs()) {
      const std::string& name = input.name;
      std::vector<T>& row = rows[input.value];
      row.assign(keys.size, static_cast<T>(name == "batch"  ? head.batch
                                           : name == "head" ? head.head
                                                            : query));
      if (name == "key")
        std::iota(row.begin(), row.end(), static_cast<T>(keys.start));
      if (name == "score") row.assign(scores, scores + keys.size);
      if (name.starts_with("aux")) row = Row(name, head, query, keys);
    }
    EvaluateRows(*score_mod_, keys.size, rows);
    std::ranges::copy(rows[score_mod_->outputs()[0].value], scores);
    std::ranges::copy(rows[score_mod_->outputs()[1].value], slopes);
  }
  if (op_.has("bias")) {
    const std::vector<T> bias = Row("bias", head, query, keys);
    for (int64_t j = 0; j < keys.size; ++j) scores[j] += bias[j];
  }
  if (op_.alibi) {
    const auto slope = static_cast<T>(AlibiSlope(head.head, op_.sizes.heads));
    for (int64_t j = 0; j < keys.size; ++j)
      scores[j] += slope * static_cast<T>(keys.start + j - query);
  }
  if (op_.has("mask")) {
    const std::vector<T> mask = Row("mask", head, query, keys);
    for (int64_t j = 0; j < keys.size; ++j)
      scores[j] += mask[j] != 0 ? 0 : -INFINITY;
  }
}

template <typename T>
void AttentionTiles<T>::Draw(int64_t batch, int64_t head, int64_t query,
                             Span keys, T* keep) const {
  const Formula& philox = FindPointwiseMode("philox")->integer;
  const int64_t seed = State(0);
  const int64_t offset = State(1);
  const int64_t first = OffsetOf({batch, head, query, keys.start},
                                 RowMajorStrides(op_.sizes.scores()));
  for (int64_t j = 0; j < keys.size; ++j) {
    keep[j] = static_cast<double>(philox(seed, offset, first + j)) * 0x1p-53 <
              1 - op_.dropout;
  }
}

template <typename T>
std::pair<int64_t, int64_t> AttentionTiles<T>::Band(const Head& head) const {
  const int64_t shift =
      op_.bottom_right ? head.keys.length - head.queries.length : 0;
  return {shift + 1 - op_.window.value_or(INT32_MAX),
          shift + op_.right_bound().value_or(INT32_MAX)};
}

template <typename T>
bool AttentionTiles<T>::Hides(const Head& head, Span queries, Span keys) const {
  const auto [first, last] = Band(head);
  return keys.start >= queries.start + queries.size + last ||
         keys.start + keys.size <= queries.start + first;
}

template <typename T>
auto AttentionTiles<T>::ScoresOf(const Head& head, Span queries, Span keys,
                                 const Dense& q, const Dense& k) const
    -> Scores {
  const auto [first, last] = Band(head);
  Scores s = {std::vector<bool>(queries.size * keys.size),
              Times(q.matrix(), k.matrix().Transposed()),
              {queries.size, keys.size},
              {queries.size, keys.size}};
  const auto boost = static_cast<T>(1 / (1 - op_.dropout));
  for (int64_t i = 0; i < queries.size; ++i) {
    const int64_t query = queries.start + i;
    Modify(head, query, keys, &s.score(i, 0), &s.slope(i, 0));
    T* const keep = &s.dropout(i, 0);
    std::fill_n(keep, keys.size, 1);
    if (op_.has("keep"))
      std::ranges::copy(Row("keep", head, query, keys), keep);
    if (op_.has("state")) Draw(head.batch, head.head, query, keys, keep);
    bool in_block = true;
    for (int64_t j = 0; j < keys.size; ++j) {
      const int64_t key = keys.start + j;
      if (key % kMaskBlock == 0)
        in_block =
            Number("block_mask", {head.batch, head.head, query / kMaskBlock,
                                  key / kMaskBlock}) != 0;
      const bool visible =
          in_block && key >= query + first && key <= query + last;
      s.visible[i * keys.size + j] = visible;
      keep[j] = visible ? keep[j] * boost : 0;
      if (visible) continue;
      s.score(i, j) = -INFINITY;
      s.slope(i, j) = 0;
    }
  }
  return s;
}

template <typename T>
void AttentionTiles<T>::Quantize(std::string_view name, DType dtype,
                                 Dense& x) const {
  if (!op_.is_fp8()) return;
  const T scale = Number(absl::StrCat("scale_", name));
  const T descale = Number(absl::StrCat("descale_", name));
  for (T& value : x.values)
    value = static_cast<T>(RoundTo(dtype, value * scale)) * descale;
}

template <typename T>
auto AttentionTiles<T>::Times(const Matrix<T>& a, const Matrix<T>& b) -> Dense {
  Dense product = {a.rows, b.columns};
  Gemm(a, b, product.values.data());
  return product;
}

template <typename T>
T AttentionTiles<T>::Amax(const Dense& x) {
  T amax = 0;
  for (const T value : x.values) amax = Max(amax, std::abs(value));
  return amax;
}

template class AttentionTiles<float>;
template class AttentionTiles<double>;
template int64_t AttentionTiles<float>::Number(std::string_view, const Dims&,
                                               int64_t) const;
template int64_t AttentionTiles<double>::Number(std::string_view, const Dims&,
                                                int64_t) const;
template float AttentionTiles<float>::Number(std::string_view, const Dims&,
                                             float) const;
template double AttentionTiles<double>::Number(std::string_view, const Dims&,
                                               double) const;

}  // namespace sednn::host
