// Attention by its definition, with all scores in memory.
#include "dnn/ops/attention/decomposition.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/attention/packing.h"
#include "dnn/ops/attention/terms.h"
#include "dnn/ops/ops.h"
#include "support/math.h"

namespace sednn {
namespace {

Value Both(Value a, Value b) { return Pointwise("logical_and", {a, b}); }
Value Transposed(Value x) { return Transpose(x, {0, 1, 3, 2}); }
Value Amax(Value x) { return ReduceAmax(x, {{0, 1, 2, 3}}); }
// A row that sees nothing is shifted by 0, which leaves its weights 0.
Value Shift(Value x) {
  return Select(Pointwise("cmp_eq", {x, -INFINITY}), 0.0, x);
}

// After an error, values have no dims.
int64_t Width(Value x) { return x.dims().empty() ? 1 : x.dims().back(); }

// Sums over the axes along which `type` broadcasts to x.
Value SumTo(Value x, const TensorType& type) {
  const Dims dims = DimsAtRank(type.dims, 4);
  for (int axis = 0; axis < 4; ++axis) {
    if (dims[axis] == 1) x = ReduceSum(x, {{axis}, true});
  }
  return Convert(Reshape(x, type.dims), type.dtype);
}

class Decomposition {
 public:
  // With `narrow`, products take their operands in the type of q.
  Decomposition(const AttentionOp& op, ByName<Value> operands,
                bool narrow = false)
      : narrow_(narrow),
        op_(op),
        s_(op.sizes),
        in_(op, std::move(operands)),
        queries_(in_.Queries()),
        keys_(in_.Keys()) {}

  ByName<Value> Forward() const {
    const Value scores = Hide(
        in_.Scores(Times(Load("q"), Transposed(Load("k")))).score, -INFINITY);
    const Value sink =
        op_.has("sink") ? Select(Exists("q"), Sink(), -INFINITY) : Sink();
    const Value max = Pointwise("max", {ReduceMax(scores, {{3}, true}), sink});
    const Value powers = Exp(scores - Shift(max));
    const Value sum = ReduceSum(powers, {{3}, true}) + Exp(sink - Shift(max));
    // As one op, it is one pass over the scores.
    const bool plain = narrow_ && !op_.has("sink") && !op_.has("keep");
    const Value weights =
        plain ? Softmax(scores)
              : powers / Select(Pointwise("cmp_eq", {sum, 0.0}), 1, sum) *
                    Hide(in_.DropoutFactor(), 0);
    const Value product = Times(Quantize(weights, "s", op_.dtype()), Load("v"));
    ByName<Value> results = {
        {"lse", StoreStatistic(Shift(max) + Log(sum), -INFINITY)},
        {"max", StoreStatistic(max, -INFINITY)},
        {"sum", StoreStatistic(sum, 0)},
        {"amax_s", Amax(weights)}};
    Finish(product * in_.Number("descale_v"), "o", "scale_o", "amax_o",
           results);
    if (op_.has("state")) {
      results["next_state"] = in_.NextState();
      results["keep"] = Convert(in_.DrawKeep(), kF32);
    }
    return results;
  }

  ByName<Value> Backward() const {
    const Value q = Load("q");
    const Value k = Load("k");
    const Value d_o = Load("do") * in_.Number("descale_do");
    const Value lse = Shift(Load("lse"));
    const Value dropout = Hide(in_.DropoutFactor(), 0);
    const auto [scores, slope, reads] = in_.Scores(Times(q, Transposed(k)));
    const Value p = Hide(Exp(scores - lse), 0);
    const Value delta =
        ReduceSum(d_o * Load("o"), {{3}, true}) * in_.Number("descale_o");
    const Value dp =
        Times(d_o, Transposed(Load("v"))) * in_.Number("descale_v");
    const Value ds = Hide(p * (dp * dropout - delta), 0);
    const Value g = Hide(ds * slope * in_.Number("scale"), 0);
    const Value rounded = Quantize(g, "dp", in_["do"].dtype());

    ByName<Value> results = {{"amax_dp", Amax(g)}};
    Finish(Times(rounded, k) * in_.Number("descale_k"), "dq", "scale_dq",
           "amax_dq", results);
    Finish(SumHeads(Times(Transposed(rounded), q), s_.k_heads) *
               in_.Number("descale_q"),
           "dk", "scale_dk", "amax_dk", results);
    Finish(SumHeads(
               Times(Transposed(Quantize(p * dropout, "s", op_.dtype())), d_o),
               s_.v_heads),
           "dv", "scale_dv", "amax_dv", results);
    if (op_.has("bias")) results["dbias"] = SumTo(ds, in_["bias"].type());
    for (const std::string_view name : op_.ResultNames()) {
      if (name.starts_with("daux"))
        results[name] = AuxGradient(name.substr(1), reads, ds);
    }
    if (op_.has("sink")) {
      const Value terms = Select(Exists("q"), Exp(Sink() - lse) * delta, 0.0);
      results["dsink"] =
          Convert(-ReduceSum(terms, {{0, 2, 3}}), in_["sink"].dtype());
    }
    return results;
  }

  // The backward on gathered copies, whose memory grows linearly. Samples may
  // share pages, so the gradients are added up.
  ByName<Value> PagedBackward() const {
    ByName<Operand> operands(in_.operands().begin(), in_.operands().end());
    for (const std::string_view index : {"k_pages", "v_pages", "kv_offsets"})
      operands.erase(index);
    operands["k"] = Dense(in_["k"], "k");
    operands["v"] = Dense(in_["v"], "v");
    if (op_.has("kv_offsets") || op_.has("kv_lengths"))
      operands["kv_lengths"] = keys_.length;
    ByName<Value> results = ApplyByName(op_, operands);
    for (const std::string_view name : {"dk", "dv"}) {
      results[name] =
          Convert(Stored(Widen(results[name]), name, 0), results[name].dtype());
    }
    return results;
  }

 private:
  static bool PerKey(std::string_view tensor) {
    return AttentionOp::HasRowPerKey(tensor);
  }
  static Value PerSample(Value x) {
    return Reshape(x, {Product(x.dims()), 1, 1, 1});
  }
  int64_t Rows(std::string_view tensor) const {
    return PerKey(tensor) ? s_.keys : s_.queries;
  }
  // Of an operand as it is stored, with a last axis of 1 for lse.
  Dims DimsOf(std::string_view tensor) const {
    Dims dims = in_[tensor].dims();
    dims.resize(4, 1);
    return dims;
  }
  Value Pages(std::string_view tensor) const {
    return in_[tensor.ends_with('k') ? "k_pages" : "v_pages"];
  }

  Value Times(Value a, Value b) const {
    if (!narrow_) return Matmul(a, b);
    return Matmul(Convert(a, op_.dtype()), Convert(b, op_.dtype()),
                  {in_.wide()});
  }

  Value AuxGradient(std::string_view aux, const std::vector<AuxRead>& reads,
                    Value ds) const {
    const TensorType sums = {in_.wide(), in_[aux].dims()};
    Value sum = Constant(in_.builder(), 0, sums.dtype, sums.dims);
    for (const AuxRead& read : reads) {
      if (read.aux != aux) continue;
      const Value terms = Hide(ds * read.partial, 0);
      sum =
          read.indices.empty()
              ? sum + SumTo(terms, sums)
              : Reshape(ScatterAdd(Reshape(sum, {sums.elements()}),
                                   Broadcast(in_.PositionOf(read), s_.scores()),
                                   terms),
                        sums.dims);
    }
    return Convert(sum, in_[aux].dtype());
  }

  Value Sink() const {
    return Reshape(Broadcast(in_.Number("sink", -INFINITY), {s_.heads}),
                   {s_.heads, 1, 1});
  }

  // Whether a row is within its sample's length: [B, 1, rows, 1].
  Value Exists(std::string_view tensor) const {
    const Value row = Iota(in_.builder(), {{Rows(tensor), 1}, 0, kI64});
    return Pointwise(
        "cmp_lt", {row, PerSample((PerKey(tensor) ? keys_ : queries_).length)});
  }

  Value WithoutPadding(Value x, std::string_view tensor) const {
    return op_.has_lengths() ? Select(Exists(tensor), x, 0.0) : x;
  }

  // Where each sample's rows lie in a packed tensor, or -1: [B, rows].
  Value Tokens(std::string_view tensor) const {
    const AttentionTerms::Extents& samples = PerKey(tensor) ? keys_ : queries_;
    return TokensOfSamples(samples.start, samples.length, Rows(tensor));
  }

  // As [B, heads, rows, width].
  Value Dense(Value x, std::string_view tensor) const {
    const Dims d = DimsOf(tensor);
    if (op_.StorageOf(tensor) == RowStorage::kPacked)
      return GatherSamples(x, Tokens(tensor));
    if (op_.StorageOf(tensor) == RowStorage::kDense) return x;
    const Value pages = Transpose(Gather(x, Pages(tensor)), {0, 2, 1, 3, 4});
    const Value rows =
        Reshape(pages, {s_.batch, d[1], Pages(tensor).dims()[1] * d[2], d[3]});
    return Slice(rows, {.end = {s_.batch, d[1], s_.keys, d[3]}});
  }

  // The inverse of `Dense`. Rows that no sample has get `unused`.
  Value Stored(Value x, std::string_view tensor, double unused) const {
    if (op_.StorageOf(tensor) == RowStorage::kDense) return x;
    Dims d = in_[PerKey(tensor) ? tensor.substr(1) : "q"].dims();
    d[3] = Width(x);
    if (op_.StorageOf(tensor) == RowStorage::kPacked) {
      const Value blank =
          Constant(in_.builder(), unused, x.dtype(), {d[1], d[2], d[3]});
      return Reshape(
          Scatter(blank, Tokens(tensor), Transpose(x, {1, 0, 2, 3}), 1), d);
    }
    const int64_t count = Pages(tensor).dims()[1];
    const Value rows = Pad(x, {.after = {0, 0, count * d[2] - s_.keys, 0}});
    const Value pages = Transpose(
        Reshape(rows, {s_.batch, d[1], count, d[2], d[3]}), {0, 2, 1, 3, 4});
    return ScatterAdd(Constant(in_.builder(), unused, x.dtype(), d),
                      Pages(tensor), pages);
  }

  // Dense, with 0 for padding, and with a copy for each query head that reads
  // it.
  Value Load(std::string_view tensor) const {
    Value x = Convert(in_[tensor], in_.wide());
    const Dims d = DimsOf(tensor);
    x = WithoutPadding(Dense(Reshape(x, d), tensor), tensor);
    if (d[1] == s_.heads) return x;
    const int64_t rows = Rows(tensor);
    x = Broadcast(Reshape(x, {s_.batch, d[1], 1, rows, d[3]}),
                  {s_.batch, d[1], s_.heads / d[1], rows, d[3]});
    return Reshape(x, {s_.batch, s_.heads, rows, d[3]});
  }

  Value SumHeads(Value x, int64_t heads) const {
    return ReduceSum(
        Reshape(x, {s_.batch, heads, s_.heads / heads, s_.keys, Width(x)}),
        {{2}});
  }

  // x where the lengths, the band, the block mask and mask_mod let a query see
  // a key.
  Value Hide(Value x, double hidden) const {
    Value visible = Both(Exists("q"), Transposed(Exists("k")));
    Value offset = in_.Position(3) - in_.Position(2);
    if (op_.bottom_right)
      offset = offset - PerSample(keys_.length - queries_.length);
    if (const auto right = op_.right_bound())
      visible = Both(
          visible, Pointwise("cmp_le", {offset, static_cast<double>(*right)}));
    if (op_.window)
      visible = Both(
          visible,
          Pointwise("cmp_gt", {offset, static_cast<double>(-*op_.window)}));
    if (op_.has("block_mask")) {
      Value blocks =
          Broadcast(in_["block_mask"],
                    {s_.batch, s_.heads, CeilDiv(s_.queries, kMaskBlock),
                     CeilDiv(s_.keys, kMaskBlock)});
      for (const int axis : {2, 3}) {
        blocks = Gather(blocks,
                        Iota(in_.builder(), {{s_.scores()[axis]}}) / kMaskBlock,
                        axis);
      }
      visible = Both(visible, Convert(blocks, kBool));
    }
    if (op_.mask_mod) visible = Both(visible, in_.MaskMod());
    return Broadcast(Select(visible, x, hidden), s_.scores());
  }

  // Through FP8 and back, with the scales of "s" or "dp".
  Value Quantize(Value x, std::string_view name, DType dtype) const {
    if (!op_.is_fp8()) return x;
    return Widen(Convert(x * in_.Number(absl::StrCat("scale_", name)), dtype)) *
           in_.Number(absl::StrCat("descale_", name));
  }

  Value StoreStatistic(Value x, double unused) const {
    const Dims& q = in_["q"].dims();
    return Reshape(Stored(x, "lse", unused), {q[0], q[1], q[2]});
  }

  void Finish(Value x, std::string_view name, std::string_view scale,
              std::string_view amax, ByName<Value>& results) const {
    x = WithoutPadding(x, name);
    results[amax] = Amax(x);
    results[name] = Convert(Stored(x * in_.Number(scale), name, 0),
                            op_.type.value_or(op_.dtype()));
  }

  bool narrow_;
  const AttentionOp& op_;
  const AttentionSizes& s_;
  AttentionTerms in_;
  AttentionTerms::Extents queries_;
  AttentionTerms::Extents keys_;
};

}  // namespace

ByName<Value> AttentionAsProducts(const AttentionOp& op,
                                  ByName<Value> operands) {
  const Decomposition parts(op, std::move(operands), /*narrow=*/true);
  return op.backward ? parts.Backward() : parts.Forward();
}

std::vector<Value> AttentionOp::Decompose(
    const std::vector<Value>& operands) const {
  ByName<Value> named;
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    if (operands[slot]) named[Info().operands[slot].name] = operands[slot];
  }
  const Decomposition parts(*this, std::move(named));
  return ResultsInOrder(!backward    ? parts.Forward()
                        : is_paged() ? parts.PagedBackward()
                                     : parts.Backward());
}

}  // namespace sednn
