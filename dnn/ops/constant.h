// Constants, and the plumbing that lets a number stand as an operand.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "dnn/graph/builder.h"

namespace sednn {

// A tensor whose elements all equal `value`, rounded to `type`.
struct ConstantOp {
  double value = 0;
  DType type = kF32;
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"value", &value, true}, {"type", &type}, {"dims", &dims}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Each element is its own index along `axis`.
struct IotaOp {
  Dims dims;
  int64_t axis = 0;
  DType type = kI32;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"dims", &dims, true}, {"axis", &axis}, {"type", &type}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

Value Constant(GraphBuilder& builder, double value, DType type = kF32,
               Dims dims = {});
Value Iota(GraphBuilder& builder, IotaOp op);

// The number that `id` holds, if it is a constant.
std::optional<double> ConstantValue(const Graph& graph, ValueId id);

// A value, a number, or nothing: for a parameter, its default.
struct Operand {
  Operand() = default;
  Operand(Value value) : value(value) {}      // Implicit.
  Operand(double number) : number(number) {}  // Implicit.

  Value value;
  std::optional<double> number;
};

// Adds a node, with a constant for each number and each parameter left out.
std::vector<Value> Apply(GraphBuilder& builder, const Op& op,
                         std::vector<Operand> operands,
                         std::string_view name = "");

// The same, in the builder of the operands.
std::vector<Value> Apply(const Op& op, std::vector<Operand> operands);

}  // namespace sednn
