// Ops that move elements without changing them.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

struct BroadcastOp {
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"dims", &dims, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct ReshapeOp {
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"dims", &dims, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct TransposeOp {
  Dims order;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"order", &order, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct SliceOp {
  Dims start;
  Dims end;
  Dims step;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"start", &start, "0"}, {"end", &end, "all"}, {"step", &step, "1"}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct ConcatenateOp {
  int64_t axis = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct PadOp {
  Dims before;
  Dims after;
  Number value;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {
        {"before", &before, "0"}, {"after", &after, "0"}, {"value", &value}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct GatherOp {
  int64_t axis = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct LookupOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> ShapeOps();

Value Broadcast(Value x, Dims dims);
Value Reshape(Value x, Dims dims);
Value Transpose(Value x, Dims order);
Value Slice(Value x, SliceOp op);
Value Concatenate(const std::vector<Value>& parts, int64_t axis);
// The same, as a tree of ops with at most `most` parts each.
Value ConcatenateInGroups(absl::Span<const Value> parts, int64_t axis,
                          size_t most);
Value Pad(Value x, PadOp op);
Value Gather(Value x, Value indices, int64_t axis = 0);
Value Lookup(Value x, const std::vector<Value>& indices);
// The row-major position in `dims` of what `Lookup` reads, or -1. An i64.
Value FlatIndex(const Dims& dims, absl::Span<const Value> indices);

}  // namespace sednn
