// Batch norm over the joined batches of several ranks: local sums, an exchange,
// and the normalization. See docs/kernels.md.
#pragma once

#include "dnn/ops/norm/norm.h"

namespace sednn {

struct BatchNormSumsOp {
  bool backward = false;

  const OpInfo& Info() const;
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct GroupSumOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct GroupBatchNormOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct GroupBatchNormBackwardOp {
  int64_t ranks = 1;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"ranks", &ranks}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> GroupBatchNormOps();

}  // namespace sednn
