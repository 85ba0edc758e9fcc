#pragma once

#include <optional>

#include "dnn/ops/norm/norm.h"

namespace sednn {

// Batch norm in parts: from given statistics, and as the steps that fuse with
// the convolutions around it. Add those without a function here by `Apply`.

struct BatchNormInferenceOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;

  // The op's operands as y = (x - mean) * factor + bias. Each part has the
  // accumulator type and broadcasts against x.
  struct Terms {
    Value mean;
    Value factor;
    Value bias;
  };
  static Terms TermsOf(const std::vector<Value>& in, const TensorType& x);
};

struct BatchNormApplyOp : BatchNormInferenceOp {
  static const OpInfo& Info();
};

struct GenstatsOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct BnFinalizeOp {
  int64_t count = 0;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"count", &count, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct DbnWeightOp {
  static const OpInfo& Info();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> SplitBatchNormOps();

Value BatchNormInference(Value x, Value scale, Value bias, Value mean,
                         Value variance, const NormOptions& options = {});

}  // namespace sednn
