#pragma once

#include "dnn/ops/norm/norm.h"

namespace sednn {

struct GroupNormOp {
  int64_t groups = 1;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"groups", &groups, Field::kRequired}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct GroupNormBackwardOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

Normalized GroupNorm(Value x, Value scale, Value bias, int64_t groups,
                     const NormOptions& options = {});
// From the statistics in `forward`.
NormGradients GroupNormBackward(Value dy, Value x, Value scale,
                                const Normalized& forward);

}  // namespace sednn
