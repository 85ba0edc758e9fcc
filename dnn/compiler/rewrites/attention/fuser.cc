#include "dnn/compiler/rewrites/attention/fuser.h"

#include <algorithm>
#include <cmath>

#include "dnn/compiler/rewrites/attention/hidden_rows.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/random.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"

namespace sednn::spelled {
namespace {

// Whether only the rounding of the graph's numbers keeps it from being 1.
bool IsOne(double factor, DType dtype) {
  const int bits = FormatOf(dtype).mantissa_bits;
  return std::abs(factor - 1) <=
         std::ldexp(BitWidth(dtype) > 16 ? 2 : 0.5, -bits);
}

// Whether any along the axes is true.
Value Any(Value flags, Dims axes) {
  return Convert(ReduceMax(Convert(flags, kU8), {std::move(axes), true}),
                 kBool);
}

// The `random_bernoulli` behind `keep`, if the op draws the same bits from it.
const Node* DrawOf(const Graph& graph, const Source& keep, const Dims& frame) {
  const Node* node = ProducerNamed(graph, keep.id, "random_bernoulli");
  if (node == nullptr || keep.negated ||
      keep.place.runs != Place::RowMajor(frame).runs) {
    return nullptr;
  }
  // philox16 pads the last axis.
  const int64_t row = keep.place.dims.back();
  const bool same_positions =
      node->op.As<RandomOp>()->generator != "philox16" || row == frame[3] ||
      (row % kDrawsPerCall == 0 && frame[3] % kDrawsPerCall == 0);
  const double probability =
      ConstantValue(graph, node->operand("probability")).value_or(0);
  const bool exact = probability > 0 && probability <= 1 &&
                     1 - (1 - probability) == probability;
  return same_positions && exact ? node : nullptr;
}

}  // namespace

Fuser::Fuser(Rewriter& rewriter, const AttentionMatch& match,
             const RecognitionOptions& options)
    : rewriter_(rewriter),
      match_(match),
      terms_(rewriter, match, options.on_gpu),
      options_(terms_.options()),
      scale_(match.scores.scale * match.scores.cap.value_or(1) *
             match.scores.q.factor * match.scores.k.factor),
      q_(Operand("q", match.scores.q)),
      k_(Operand("k", match.scores.k)),
      v_(Operand("v", match.uses.v)) {
  options_.scale = scale_;
  if (const auto& variable = match.scores.variable_scale) {
    const Value x = Convert(Reshape(rewriter[variable->id], {}),
                            AccumulatorType(v_.dtype()));
    options_.scale = match.scores.divides ? scale_ / x
                     : scale_ == 1        ? x
                                          : scale_ * x;
  }
  if (terms_.averaged_rows()) q_ = Select(terms_.averaged_rows(), 0.0, q_);
  if (match.uses.keep) SetDropout(*match.uses.keep);
  forward_ = AttentionForward(q_, k_, v_, options_);
  if (options.strict_numerics && !match.scores.is_one_op &&
      terms_.can_hide_rows()) {
    nan_rows_ = NanRows();
  }
}

Value Fuser::Operand(std::string_view name, const Source& source) const {
  const Dims extents = match_.OperandExtents(name).value_or(Dims(5));
  const Value x = Arrange(rewriter_[source.id], source.place,
                          match_.FrameOf(extents[4]), extents);
  return Reshape(x,
                 {extents[0], extents[1], extents[2] * extents[3], extents[4]});
}

void Fuser::SetDropout(const Source& keep) {
  const Graph& graph = rewriter_.source();
  if (const Node* draw = DrawOf(graph, keep, match_.frame)) {
    options_.state = rewriter_[draw->operand("state")];
    options_.generator = draw->op.As<RandomOp>()->generator;
    options_.dropout =
        1 - ConstantValue(graph, draw->operand("probability")).value_or(1);
    return;
  }
  options_.keep = PerScore(rewriter_, match_.frame, keep);
  // The op's own factor saves a pass over o.
  const std::vector<Result>& results = match_.uses.results;
  const auto o = std::ranges::find(results, "o", &Result::name);
  if (o != results.end() && o->value.factor > 1 && o->value.factor < 0x1p20)
    options_.dropout = 1 - 1 / o->value.factor;
}

// A decomposed softmax makes NaN of a row of -inf, where the op gives 0.
Value Fuser::NanRows() const {
  const Dims& frame = match_.frame;
  const Value rows =
      Reshape(Pointwise("cmp_eq", {forward_.at("lse"), -INFINITY}),
              {frame[0], frame[1], frame[2], 1});
  if (!options_.keep || !match_.uses.keep_selects) return rows;
  return Pointwise("logical_and", {rows, Any(options_.keep, {3})});
}

void Fuser::AddBackward() {
  if (!match_.uses.d_o) return;
  Value d_o = Operand("do", *match_.uses.d_o);
  const auto by_forward = [&] {
    const ByName<Value> again = AttentionForward(q_, k_, v_, options_);
    const Dims& frame = match_.frame;
    return Reshape(RowShares(again.at("max"), again.at("sum")),
                   {frame[0], frame[1], frame[2], 1});
  };
  if (const Value shares = terms_.Shares(by_forward))
    d_o = Convert(Widen(d_o) * shares, d_o.dtype());
  // From do, a NaN spreads to every gradient as it does from P. If the graph
  // masks dS by a select, only dv gets it.
  const bool selects = match_.uses.gradient_selects;
  if (nan_rows_ && !selects) d_o = Select(nan_rows_, NAN, d_o);
  backward_ = AttentionBackward(d_o, q_, k_, v_, forward_.at("o"),
                                forward_.at("lse"), options_);
  if (nan_rows_ && selects && rewriter_.builder().status().ok()) {
    const int64_t batch = v_.dims()[0];
    const int64_t heads = v_.dims()[1];
    const Value by_head =
        Reshape(nan_rows_,
                {batch, heads, Product(nan_rows_.dims()) / batch / heads, 1});
    backward_["dv"] = Select(Any(by_head, {2}), NAN, backward_["dv"]);
  }
  if (terms_.averaged_rows())
    backward_["dq"] = Select(terms_.averaged_rows(), 0.0, backward_["dq"]);
}

std::pair<Value, Dims> Fuser::Unscaled(const Result& result) {
  if (result.name == "o") {
    const Value o = forward_.at("o");
    Dims extents = match_.FrameOf(match_.uses.value_size);
    extents[3] = 1;
    return {nan_rows_ ? Select(nan_rows_, NAN, o) : o, extents};
  }
  if (backward_.empty()) AddBackward();
  if (result.name == "dbias") {
    const Value gradient = backward_.at(terms_.GradientOf(result.term));
    return {gradient, gradient.dims()};
  }
  return {backward_.at(result.name),
          match_.OperandExtents(result.name.substr(1)).value_or(Dims(5))};
}

Value Fuser::ValueOf(const Result& result) {
  auto [x, extents] = Unscaled(result);
  if (!rewriter_.builder().status().ok()) return x;
  const Dims frame =
      result.name == "dbias" ? match_.frame : match_.FrameOf(extents[4]);
  double factor = result.value.factor * (1 - options_.dropout);
  if (result.name == "dq" || result.name == "dk") factor /= scale_;
  x = Collect(x, result.value.place, frame, extents);
  if (!IsOne(factor, v_.dtype())) x = Widen(x) * factor;
  return Convert(x, rewriter_.source().type(result.value.id).dtype);
}

}  // namespace sednn::spelled
