#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// Ops that give x with some elements changed. Where the result aliases x, only
// those elements are touched.

struct ScatterOp {
  bool adds = false;
  int64_t axis = 0;

  const OpInfo& Info() const;
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct DynamicUpdateSliceOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

std::vector<Op> UpdateOps();

Value Scatter(Value x, Value indices, Value updates, int64_t axis = 0);
Value ScatterAdd(Value x, Value indices, Value updates, int64_t axis = 0);
Value DynamicUpdateSlice(Value x, Value start, Value updates);

}  // namespace sednn
