#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

// Connectionist temporal classification. `Apply` gives the loss and its
// gradient.
struct CtcLossOp {
  int64_t blank = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"blank", &blank}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  std::optional<Range> ValidRange(int slot, const OperandTypes& in) const;
};

}  // namespace sednn
