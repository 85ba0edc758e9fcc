#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

// Local response normalization.
struct LrnOp {
  int64_t radius = 2;
  double bias = 1;
  double alpha = 1e-4;
  double beta = 0.75;
  bool backward = false;

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"radius", &radius},
            {"bias", &bias},
            {"alpha", &alpha},
            {"beta", &beta}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> LrnOps();

}  // namespace sednn
