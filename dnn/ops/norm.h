// Normalizations. Scales, biases and statistics may have any float type.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

struct NormOptions {
  Operand epsilon;  // A number or a scalar. Default 1e-5.
};

// layer_norm(x, scale, bias) gives y, mean, inv_std, and rms_norm(x, scale)
// gives y, inv_std:
//
//   y = (x - mean) * inv_std * scale + bias
//   inv_std = 1 / sqrt(mean((x - mean)^2) + epsilon)
//
// over the last axes of x, which `scale` has. RMS norm takes the mean as 0.
// Statistics are f32 (f64 for f64) and keep those axes as size 1.
struct RowNormOp {
  bool centered = false;  // True for layer norm.

  const OpInfo& Info() const;
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
  double DefaultParameter(const OperandTypes&) const { return 1e-5; }
};

// y = (x - mean) / sqrt(variance + epsilon) * scale + bias, with x [N, C, ...]
// and the rest [C].
struct BatchNormInferenceOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
  double DefaultParameter(const OperandTypes&) const { return 1e-5; }

  // The op's operands as y = (x - mean) * factor + bias. Each part has the
  // accumulator type and broadcasts against x.
  struct Terms {
    Value mean;
    Value factor;
    Value bias;
  };
  static Terms TermsOf(const std::vector<Value>& in, const TensorType& x);
};

// These give y. `Apply` gives the statistics too.
Value LayerNorm(Value x, Value scale, Value bias, NormOptions options = {});
Value RmsNorm(Value x, Value scale, NormOptions options = {});
Value BatchNormInference(Value x, Value scale, Value bias, Value mean,
                         Value variance, NormOptions options = {});

}  // namespace sednn
