#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// With sizes it is a shorthand, so engines see only the plain product.
struct MatmulOp {
  std::optional<DType> type;
  double padding = 0;
  bool sized = false;  // Inferred.

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"type", &type, "auto"}, {"padding", &padding}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  bool IsPrimitive() const { return !sized; }
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

// Likewise with indices.
struct GroupedMatmulOp {
  std::optional<DType> type;
  int64_t top_k = 1;
  bool indexed = false;  // Inferred.

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"type", &type, "auto"}, {"top_k", &top_k}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  bool IsPrimitive() const { return !indexed; }
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  double Flops(const OperandTypes& in, const Types& out) const {
    return MatmulOp().Flops(in, out);
  }
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct GroupedMatmulWgradOp {
  std::optional<DType> type;
  bool has_end = false;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"type", &type, "auto"}, {"has_end", &has_end}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct MatmulOptions {
  std::optional<DType> type;
  Value rows;
  Value columns;
  Value depth;
  double padding = 0;
};

struct GroupedMatmulOptions {
  std::optional<DType> type;
  Value indices;
  Value slots;
  int64_t top_k = 1;
};

std::vector<Op> MatmulOps();

Value Matmul(Value a, Value b, const MatmulOptions& options = {});
Value GroupedMatmul(Value tokens, Value weights, Value offsets,
                    const GroupedMatmulOptions& options = {});
Value GroupedMatmulWgrad(Value tokens, Value dy, Value offsets,
                         std::optional<DType> type = std::nullopt);

}  // namespace sednn
