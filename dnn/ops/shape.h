// Ops that move elements without changing them.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// Repeats x to `dims`, as NumPy does.
struct BroadcastOp {
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"dims", &dims, true}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Keeps the row-major order of the elements. One size may be -1: what is left.
struct ReshapeOp {
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"dims", &dims, true}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Axis i of the result is axis `order[i]` of x.
struct TransposeOp {
  Dims order;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"order", &order, true}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// On each axis, every `step`th element of [start, end). The defaults take all.
struct SliceOp {
  Dims start;
  Dims end;
  Dims step;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"start", &start}, {"end", &end}, {"step", &step}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct ConcatenateOp {
  int64_t axis = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis, true}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Surrounds x with `value`, by the given counts on each axis.
struct PadOp {
  Dims before;
  Dims after;
  double value = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"before", &before}, {"after", &after}, {"value", &value}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Replaces `axis` of x by the axes of `indices`, as NumPy's `take`. An index
// outside [0, size) reads 0.
struct GatherOp {
  int64_t axis = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

Value Broadcast(Value x, Dims dims);
Value Reshape(Value x, Dims dims);
Value Transpose(Value x, Dims order);
Value Slice(Value x, SliceOp op);
Value Concatenate(const std::vector<Value>& parts, int64_t axis);
Value Pad(Value x, PadOp op);
Value Gather(Value x, Value indices, int64_t axis = 0);

}  // namespace sednn
