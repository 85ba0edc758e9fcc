// Constants, and the plumbing that lets a number stand as an operand.
#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <vector>

#include "dnn/graph/builder.h"

namespace sednn {

struct ConstantOp {
  Number value;
  DType type = kF32;
  Dims dims;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {
        {"value", &value, Field::kRequired}, {"type", &type}, {"dims", &dims}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct IotaOp {
  Dims dims;
  int64_t axis = 0;
  DType type = kI32;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {
        {"dims", &dims, Field::kRequired}, {"axis", &axis}, {"type", &type}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

std::vector<Op> ConstantOps();

Value Constant(GraphBuilder& builder, Number value, DType type = kF32,
               Dims dims = {});
Value Iota(GraphBuilder& builder, IotaOp op);

// The number that `id` holds, as the nearest double, if it is a constant.
std::optional<double> ConstantValue(const Graph& graph, ValueId id);

// A value, a number, a size, or nothing: for a parameter its default, and for
// an optional operand its absence.
struct Operand {
  Operand() = default;
  // These are implicit.
  Operand(Value value) : value(value) {}
  Operand(Number number) : number(number) {}
  Operand(double number) : number(number) {}
  Operand(std::integral auto number) : number(number) {}
  Operand(Size size) : number(0), size(std::move(size)) {}

  Value value;
  std::optional<Number> number;
  std::optional<Size> size;  // If set, it stands for `number`.
};

// Extends the operands that were given by position with those given by keyword,
// each in its slot.
absl::Status PlaceKeywordOperands(const OpInfo& info,
                                  const ByName<Operand>& by_keyword,
                                  std::vector<Operand>& operands);

// Adds a node, with a constant for each number and each parameter left out.
// Operands go by slot. `attributes` replace those of `op`.
std::vector<Value> Apply(GraphBuilder& builder, const Op& op,
                         std::vector<Operand> operands,
                         std::string_view name = "",
                         SizedAttributes attributes = {});

// The same, in the builder of the operands.
std::vector<Value> Apply(const Op& op, std::vector<Operand> operands);

}  // namespace sednn
