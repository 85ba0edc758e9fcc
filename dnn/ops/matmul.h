#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// [..., M, K] times [..., K, N] gives [..., M, N]. Batch axes broadcast.
struct MatmulOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

Value Matmul(Value a, Value b);

}  // namespace sednn
