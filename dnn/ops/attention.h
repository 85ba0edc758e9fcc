#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// o = softmax(scale * q k^T) v, and lse, the natural log of each row's sum of
// exponentials.
//
//   q [B, H, Sq, D]    k [B, Hk, Skv, D]    v [B, Hv, Skv, Dv]
//   o [B, H, Sq, Dv]   lse [B, H, Sq], in f32 (f64 for f64)
//
// Hk and Hv divide H, and query head h reads head h / (H / Hk). A row with no
// visible key gives o = 0 and lse = -inf.
struct AttentionOp {
  bool causal = false;  // Query i sees keys j <= i.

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

// Gives o. `Apply` gives lse too.
Value Attention(Value q, Value k, Value v, AttentionOptions options = {});

}  // namespace sednn
