#include "dnn/ops/attention/terms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/random.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

Value Clamp(Value x, const Operand& most) {
  return Pointwise("min", {Pointwise("max", {Convert(x, kI64), 0.0}), most});
}

}  // namespace

AttentionTerms::AttentionTerms(const AttentionOp& op, ByName<Value> operands)
    : op_(op), in_(std::move(operands)) {}

Value AttentionTerms::Number(std::string_view operand, double otherwise) const {
  return op_.has(operand) ? Convert(in_.at(operand), wide())
                          : Constant(builder(), otherwise, wide());
}

Value AttentionTerms::Position(int axis, DType dtype) const {
  Dims dims(4, 1);
  dims[axis] = op_.sizes.scores()[axis];
  return Iota(builder(), {dims, axis, dtype});
}

AttentionTerms::Extents AttentionTerms::ExtentsOf(std::string_view lengths,
                                                  std::string_view offsets,
                                                  std::string_view packed,
                                                  int64_t most) const {
  const int64_t batch = op_.sizes.batch;
  const Value capacity =
      Constant(builder(), static_cast<double>(most), kI64, {batch});
  Extents extents = {Constant(builder(), 0, kI64, {batch}), capacity, capacity};
  if (op_.has(offsets)) {
    const Value bounds =
        Clamp(in_.at(offsets), static_cast<double>(in_.at(packed).dims()[2]));
    extents.start = Slice(bounds, {{0}, {batch}});
    extents.room = Pointwise(
        "max", {Slice(bounds, {{1}, {batch + 1}}) - extents.start, 0.0});
    extents.length = Pointwise("min", {extents.room, capacity});
  }
  if (op_.has(lengths)) extents.length = Clamp(in_.at(lengths), extents.length);
  return extents;
}

AttentionTerms::Extents AttentionTerms::Queries() const {
  return ExtentsOf("q_lengths", "q_offsets", "q", op_.sizes.queries);
}

AttentionTerms::Extents AttentionTerms::Keys() const {
  return ExtentsOf("kv_lengths", "kv_offsets", op_.has("k_pages") ? "v" : "k",
                   op_.sizes.keys);
}

ByName<Value> AttentionTerms::FunctionInputs(Value score) const {
  ByName<Value> inputs = in_;
  inputs["score"] = score;
  for (int axis = 0; axis < 4; ++axis)
    inputs[kScoreAxes[axis]] = Position(axis);
  return inputs;
}

Value AttentionTerms::MaskMod() const {
  return op_.mask_mod
             ? ApplyMaskMod(*op_.mask_mod,
                            FunctionInputs(Constant(builder(), 0, wide())))
             : Constant(builder(), 1, kBool);
}

Value AttentionTerms::PositionOf(const AuxRead& read) const {
  const Dims& dims = op_.operand_types.at(read.aux).dims;
  if (!read.indices.empty()) return FlatIndex(dims, read.indices);
  return Reshape(Iota(builder(), {{Product(dims)}, 0, kI64}), dims);
}

ModifiedScore AttentionTerms::Scores(Value product, bool adds_bias,
                                     bool adds_mask) const {
  ModifiedScore modified = {
      product * (Number("scale") * Number("descale_q") * Number("descale_k")),
      Constant(builder(), 1, wide())};
  if (op_.score_mod) {
    modified = ApplyScoreMod(*op_.score_mod, op_.score_slope,
                             FunctionInputs(modified.score),
                             op_.aux_gradients.value_or(0));
  }
  Value& score = modified.score;
  if (adds_bias && op_.has("bias")) score = score + Number("bias");
  if (op_.alibi) {
    // On a GPU, converting an i64 costs as much as the exponential.
    const bool exact = std::max(op_.sizes.queries, op_.sizes.keys) <= 1 << 24;
    const DType dtype = exact ? wide() : kI64;
    const Value distance =
        Convert(Position(3, dtype) - Position(2, dtype), wide());
    score = score + Reshape(AlibiSlopes(), {op_.sizes.heads, 1, 1}) * distance;
  }
  if (adds_mask && op_.has("mask"))
    score = score +
            Select(in_.at("mask"), Constant(builder(), 0, wide()), -INFINITY);
  return modified;
}

Value AttentionTerms::AlibiSlopes() const {
  const auto n = static_cast<double>(std::bit_floor<uint64_t>(op_.sizes.heads));
  const Value head = Iota(builder(), {{op_.sizes.heads}, 0, wide()});
  const Value step =
      Select(Pointwise("cmp_lt", {head, n}), head + 1, head + (0.5 - n));
  return Exp(step * (-8 * std::numbers::ln2) / n);
}

Value AttentionTerms::RandomBits(Operand position) const {
  return PhiloxBits(in_.at("state"), std::move(position));
}

Value AttentionTerms::DrawKeep() const {
  return DrawBernoulli(in_.at("state"),
                       Constant(builder(), 1 - op_.dropout, kF64),
                       op_.sizes.scores(), op_.generator);
}

Value AttentionTerms::NextState() const {
  return NextRandomState(in_.at("state"));
}

Value AttentionTerms::DropoutFactor() const {
  const Value factor = Constant(builder(), 1 / (1 - op_.dropout), wide());
  return op_.has("state") ? Select(DrawKeep(), factor, 0.0)
                          : Number("keep") * factor;
}

}  // namespace sednn
