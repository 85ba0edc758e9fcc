#include "dnn/host/attention_tiles.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "dnn/graph/strides.h"
#include "support/vectorized.h"

namespace sednn::host {
namespace {

// The row-major position in `dims` of what one score reads, or -1.
Value PositionOf(const AuxRead& read, const Dims& dims,
                 const ByName<Value>& inputs) {
  if (!read.indices.empty()) return FlatIndex(dims, read.indices);
  Value position = Constant(*read.partial.builder(), 0, kI64);
  const Dims strides = BroadcastStrides(dims, RowMajorStrides(dims), 4);
  for (int axis = 0; axis < 4; ++axis) {
    position = position +
               inputs.at(kScoreAxes[axis]) * static_cast<double>(strides[axis]);
  }
  return position;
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
  if (op.mask_mod) {
    mask_mod_.emplace(in_, kF64, [&](const ByName<Value>& inputs) {
      return std::vector{ApplyMaskMod(*op.mask_mod, inputs)};
    });
  }
  if (!op.score_mod) return;
  const DType real = AccumulatorType(op.dtype());
  score_mod_.emplace(in_, real, [&](const ByName<Value>& inputs) {
    const ModifiedScore modified =
        ApplyScoreMod(*op.score_mod, op.score_slope, inputs);
    return std::vector{modified.score, modified.slope};
  });
  if (!op.aux_gradients) return;
  aux_reads_.emplace(in_, real, [&](const ByName<Value>& inputs) {
    const ModifiedScore modified =
        ApplyScoreMod(*op.score_mod, {}, inputs, *op.aux_gradients);
    // A function needs a result, even where no read has a gradient.
    std::vector<Value> results = {modified.score};
    for (const AuxRead& read : modified.reads) {
      if (!Wants(absl::StrCat("d", read.aux))) continue;
      aux_read_names_.push_back(read.aux);
      results.insert(
          results.end() - 1,
          {PositionOf(read, in_.at(read.aux).type.dims, inputs), read.partial});
    }
    return results;
  });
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
  const int64_t together = op_.is_paged() ? 1 : rows.size;
  for (int64_t i = 0; i < rows.size; i += together) {
    if (const auto offset = RowOffset(operand, x, head, rows.start + i)) {
      ReadBlock(
          x.type.dtype, x.data,
          {*offset, together, x.strides[2], dense.columns, x.strides.back()},
          dense.values.data() + i * dense.columns);
    }
  }
  return dense;
}

template <typename T>
void AttentionTiles<T>::Store(std::string_view result, const Head& head,
                              Span rows, const Dense& values) const {
  if (!Wants(result)) return;
  const TensorView& y = out_.at(result);
  const int64_t together = op_.is_paged() ? 1 : rows.size;
  for (int64_t i = 0; i < rows.size; i += together) {
    if (const auto offset = RowOffset(result, y, head, rows.start + i)) {
      WriteBlock(
          y.type.dtype, y.data,
          {*offset, together, y.strides[2], values.columns, y.strides.back()},
          values.values.data() + i * values.columns);
    }
  }
}

template <typename T>
T AttentionTiles<T>::Finish(std::string_view result, T descale,
                            const Head& head, Span rows, Dense values) const {
  for (T& x : values.values) x *= descale;
  const T amax = op_.is_fp8() ? Amax(values) : 0;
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
                                      const ScoreRow& row) const {
  std::vector<T> values(row.keys.size);
  ReadScoreRow(in_.at(operand), row, values.data());
  return values;
}

template <typename T>
auto AttentionTiles<T>::ScaledProduct(const Dense& q, const Dense& k) const
    -> Dense {
  Dense product = Times(q.matrix(), k.matrix().Transposed());
  const T scale = Number("scale") * Number("descale_q") * Number("descale_k");
  for (T& x : product.values) x *= scale;
  return product;
}

template <typename T>
void AttentionTiles<T>::Modify(const ScoreRow& row, T* scores,
                               T* slopes) const {
  const Span keys = row.keys;
  if (score_mod_) {
    const RowFunction::Values modified = score_mod_->Evaluate(row, scores);
    modified.Read(0, scores);
    modified.Read(1, slopes);
  }
  if (op_.has("bias")) {
    const std::vector<T> bias = Row("bias", row);
    for (int64_t j = 0; j < keys.size; ++j) scores[j] += bias[j];
  }
  if (op_.alibi) {
    const auto slope = static_cast<T>(AlibiSlope(row.head, op_.sizes.heads));
    for (int64_t j = 0; j < keys.size; ++j)
      scores[j] += slope * static_cast<T>(keys.start + j - row.query);
  }
  if (op_.has("mask")) {
    const std::vector<T> mask = Row("mask", row);
    for (int64_t j = 0; j < keys.size; ++j)
      scores[j] += mask[j] != 0 ? 0 : -INFINITY;
  }
}

template <typename T>
void AttentionTiles<T>::Draw(const ScoreRow& row, T* keep) const {
  const int64_t seed = State(0);
  const int64_t offset = State(1);
  const bool narrow = op_.generator == "philox16";
  Dims dims = op_.sizes.scores();
  if (narrow) dims[3] = RoundUp(dims[3], kDrawsPerCall);
  const int64_t first = OffsetOf(
      {row.batch, row.head, row.query, row.keys.start}, RowMajorStrides(dims));
  if (!narrow) {
    const Formula& philox = FindPointwiseMode("philox")->integer;
    for (int64_t j = 0; j < row.keys.size; ++j) {
      keep[j] = static_cast<double>(philox(seed, offset, first + j)) * 0x1p-53 <
                1 - op_.dropout;
    }
    return;
  }
  const int64_t threshold = Philox16Threshold(1 - op_.dropout);
  std::array<uint32_t, 4> words = {};
  for (int64_t j = 0; j < row.keys.size; ++j) {
    const int64_t byte = (first + j) % kDrawsPerCall;
    if (j == 0 || byte == 0)
      words = Philox<7>(seed, offset, (first + j) / kDrawsPerCall);
    const uint32_t high = words[byte / 4] >> byte % 4 * 8 & 0xFF;
    const uint32_t low = (words[0] ^ words[1] ^ words[2] ^ words[3]) >> 24;
    keep[j] = (high << 8 | low) < threshold;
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
  const auto ones = [&] {
    return Dense{queries.size, keys.size,
                 std::vector<T>(queries.size * keys.size, 1)};
  };
  Scores s = {std::vector<uint8_t>(queries.size * keys.size),
              ScaledProduct(q, k), ones(), ones()};
  const bool has_blocks = op_.has("block_mask");
  const bool modifies =
      score_mod_ || op_.alibi || op_.has("bias") || op_.has("mask");
  const bool keeps = op_.has("keep"), draws = op_.has("state");
  std::vector<T> allowed(keys.size, 1);
  const auto boost = static_cast<T>(1 / (1 - op_.dropout));
  for (int64_t i = 0; i < queries.size; ++i) {
    const int64_t query = queries.start + i;
    const ScoreRow row = {head.batch, head.head, query, keys};
    if (modifies) Modify(row, &s.score(i, 0), &s.slope(i, 0));
    if (mask_mod_) mask_mod_->Evaluate<T>(row, nullptr).Read(0, allowed.data());
    T* const keep = &s.dropout(i, 0);
    if (keeps) std::ranges::copy(Row("keep", row), keep);
    if (draws) Draw(row, keep);
    uint8_t* const visible = &s.visible[i * keys.size];
    const int64_t end = std::min(query + last + 1 - keys.start, keys.size);
    for (int64_t j = std::max<int64_t>(query + first - keys.start, 0); j < end;
         ++j)
      visible[j] = 1;
    for (int64_t j = 0; has_blocks && j < keys.size; j += kMaskBlock) {
      if (Number("block_mask", {head.batch, head.head, query / kMaskBlock,
                                (keys.start + j) / kMaskBlock}) == 0)
        std::fill_n(visible + j, std::min<int64_t>(kMaskBlock, keys.size - j),
                    0);
    }
    Vectorized([=, allows = allowed.data(), scores = &s.score(i, 0),
                slopes = &s.slope(i, 0)] {
      for (int64_t j = 0; j < keys.size; ++j) visible[j] &= allows[j] != 0;
      for (int64_t j = 0; j < keys.size; ++j) {
        const T factor = keep[j] * boost, score = scores[j], slope = slopes[j];
        const bool seen = visible[j] != 0;
        keep[j] = seen ? factor : 0;
        scores[j] = seen ? score : -INFINITY;
        slopes[j] = seen ? slope : 0;
      }
    });
  }
  return s;
}

template <typename T>
auto AttentionTiles<T>::AuxTermsOf(const Head& head, Span queries, Span keys,
                                   const Dense& q, const Dense& k,
                                   const std::vector<uint8_t>& visible,
                                   const Dense& ds) const
    -> std::vector<AuxTerms> {
  std::vector<AuxTerms> reads;
  reads.reserve(aux_read_names_.size());
  for (const std::string_view aux : aux_read_names_) {
    reads.push_back({aux, std::vector<int64_t>(visible.size()),
                     std::vector<T>(visible.size())});
  }
  if (!aux_reads_ || reads.empty()) return reads;
  Dense scores = ScaledProduct(q, k);
  for (int64_t i = 0; i < queries.size; ++i) {
    const RowFunction::Values values = aux_reads_->Evaluate(
        {head.batch, head.head, queries.start + i, keys}, &scores(i, 0));
    for (size_t n = 0; n < reads.size(); ++n) {
      values.Read(2 * n, &reads[n].positions[i * keys.size]);
      values.Read(2 * n + 1, &reads[n].values[i * keys.size]);
    }
  }
  for (AuxTerms& read : reads) {
    for (size_t i = 0; i < visible.size(); ++i) {
      read.values[i] *= ds.values[i];
      if (!visible[i]) read.positions[i] = -1;
    }
  }
  return reads;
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
