#include "dnn/ops/attention/terms.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/random.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

Value Clamp(Value x, Operand most) {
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

ModifiedScore AttentionTerms::Scores(Value product) const {
  ModifiedScore modified = {
      product * (Number("scale") * Number("descale_q") * Number("descale_k")),
      Constant(builder(), 1, wide())};
  if (op_.score_mod) {
    ByName<Value> inputs = {{"score", modified.score}};
    for (int axis = 0; axis < 4; ++axis)
      inputs[kScoreAxes[axis]] = Position(axis, wide());
    for (const std::string_view aux : kAuxOperands) inputs[aux] = Number(aux);
    modified = ApplyScoreMod(*op_.score_mod, op_.score_slope, inputs);
  }
  Value& score = modified.score;
  if (op_.has("bias")) score = score + Number("bias");
  if (op_.alibi) {
    const Value distance = Convert(Position(3) - Position(2), wide());
    score = score + Reshape(AlibiSlopes(), {op_.sizes.heads, 1, 1}) * distance;
  }
  if (op_.has("mask"))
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
  return PhiloxBits(in_.at("state"), position);
}

Value AttentionTerms::DrawKeep() const {
  Value position = Position(0);
  for (int axis = 1; axis < 4; ++axis) {
    position = position * static_cast<double>(op_.sizes.scores()[axis]) +
               Position(axis);
  }
  return Pointwise("cmp_le", {RandomBits(position),
                              std::ceil((1 - op_.dropout) * 0x1p53) - 1});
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
