#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

struct AttentionOp {
  bool causal = false;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"causal", &causal}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
  double DefaultParameter(const OperandTypes& in) const;
};

struct AttentionOptions {
  Operand scale;  // A number or a scalar. Default 1 / sqrt(D).
  bool causal = false;
};

std::vector<Op> AttentionOps();

// Gives o. `Apply` gives lse too.
Value Attention(Value q, Value k, Value v, AttentionOptions options = {});

}  // namespace sednn
