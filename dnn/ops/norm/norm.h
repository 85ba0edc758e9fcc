#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

// The norms that take their statistics from x. They share one formula, and
// differ in the axes that it runs over.
enum class Norm : uint8_t { kLayer, kRms, kAdaptiveLayer, kInstance, kBatch };

struct NormShape {
  static absl::StatusOr<NormShape> Of(Norm norm, const TensorType& x,
                                      const TensorType& scale);

  // These two have the rank of x, and 1 where they repeat.
  Dims parameters;
  Dims statistics;
  Dims statistics_port;  // As the ops take and give them.
};

struct NormOp {
  Norm norm;

  const OpInfo& Info() const;
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct NormBackwardOp {
  Norm norm;

  const OpInfo& Info() const;
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct NormOptions {
  Operand epsilon;  // A number or a scalar.
};

struct BatchNormOptions {
  Value running_mean;
  Value running_variance;
  Operand momentum;
  Operand epsilon;
};

// A result that the op does not give is unset.
struct Normalized {
  Value y;
  Value mean;
  Value inv_std;
  Value next_mean;
  Value next_variance;
};

struct NormGradients {
  Value dx;
  Value dscale;
  Value dbias;
};

std::vector<Op> NormOps();

// `bias` may be unset for an RMS norm.
Normalized Normalize(Norm norm, Value x, Value scale, Value bias,
                     const NormOptions& options = {});
Normalized BatchNorm(Value x, Value scale, Value bias,
                     const BatchNormOptions& options = {});
// From the statistics in `forward`.
NormGradients NormBackward(Norm norm, Value dy, Value x, Value scale,
                           const Normalized& forward);

inline Value LayerNorm(Value x, Value scale, Value bias,
                       const NormOptions& options = {}) {
  return Normalize(Norm::kLayer, x, scale, bias, options).y;
}
inline Value RmsNorm(Value x, Value scale, const NormOptions& options = {}) {
  return Normalize(Norm::kRms, x, scale, {}, options).y;
}

}  // namespace sednn
