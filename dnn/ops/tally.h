// Running sums, and counts.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

struct CumsumOp {
  int64_t axis = -1;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct BincountOp {
  int64_t size = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"size", &size, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

std::vector<Op> TallyOps();

Value Cumsum(Value x, int64_t axis = -1);
Value Bincount(Value indices, int64_t size);

}  // namespace sednn
