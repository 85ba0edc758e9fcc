#include "frontend/core/calls.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

absl::StatusOr<Op> ConfigureOp(std::string_view name, const Keywords& keywords,
                               std::vector<Operand>& operands) {
  ASSIGN_OR_RETURN(const Op op, FindOp(name));
  const auto is_operand = [&](std::string_view key) {
    return std::ranges::any_of(op.info().operands, [&](const OperandSpec& s) {
      return s.by_keyword() && s.name == key;
    });
  };
  ByName<Operand> named;
  std::vector<Attribute> attributes;
  for (const auto& [key, value] : keywords.attributes) {
    if (is_operand(key) && std::holds_alternative<double>(value)) {
      named[key] = std::get<double>(value);
    } else {
      attributes.push_back({key, value});
    }
  }
  for (const auto& [key, value] : keywords.operands) {
    if (!value) continue;
    if (!is_operand(key)) return Invalid("takes no %s", key);
    named[key] = value;
  }
  if (!named.empty() && operands.size() >= op.info().operands.size())
    return Invalid("has too many operands");
  RETURN_IF_ERROR(PlaceKeywordOperands(op.info(), named, operands));
  return op.WithAttributes(attributes);
}

}  // namespace

Keywords::Keywords(const Json& object) {
  for (const auto& item : object.items()) {
    const Json& json = item.value();
    if (json.is_null()) continue;
    AttributeValue& value = attributes[item.key()];
    if (json.is_boolean()) {
      value = IsTrue(json);
    } else if (const auto integer = IntegerOf(json)) {
      value = *integer;
    } else if (const auto real = RealOf(json)) {
      value = *real;
    } else if (const auto dims = DimsOf(json)) {
      value = *dims;
    } else {
      value = TextOf(json);
    }
  }
}

std::vector<Value> CallOp(GraphBuilder& b, std::string_view name,
                          std::vector<Operand> operands,
                          const Keywords& keywords) {
  const absl::StatusOr<Op> op = ConfigureOp(name, keywords, operands);
  if (op.ok()) return Apply(b, *op, std::move(operands));
  b.Fail(WithContext(name, op.status()));
  return {Constant(b, 0)};
}

Value Converted(Value x, DType to) {
  return x.dtype() == to ? x : Apply(ConvertOp{to}, {x})[0];
}

Value Reshaped(Value x, const Dims& dims) {
  return x.dims() == dims ? x : Apply(ReshapeOp{dims}, {x})[0];
}

Value Transposed(Value x, const Dims& order) {
  if (order == RowMajorOrder(x.type().rank())) return x;
  return Apply(TransposeOp{order}, {x})[0];
}

}  // namespace sednn::frontend
