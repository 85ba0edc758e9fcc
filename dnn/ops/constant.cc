#include "dnn/ops/constant.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {
namespace {

const OperandSpec& SpecOf(const OpInfo& info, size_t operand) {
  return info.operands[std::min(operand, info.operands.size() - 1)];
}

// Pads `operands` to a slot each.
absl::Status CompleteOperands(const OpInfo& info,
                              std::vector<Operand>& operands) {
  std::vector<std::string_view> required;
  for (const OperandSpec& spec : info.operands) {
    if (spec.role == OperandSpec::kVariadic) return absl::OkStatus();
    if (!spec.by_keyword()) required.push_back(spec.name);
  }
  if (operands.size() < required.size() ||
      operands.size() > info.operands.size()) {
    return Invalid("takes the operands (%s), got %d",
                   absl::StrJoin(required, ", "), operands.size());
  }
  operands.resize(info.operands.size());
  return absl::OkStatus();
}

// The type of the first data operand that is not a number.
std::optional<DType> DataTypeOf(const OpInfo& info,
                                const std::vector<Operand>& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const OperandSpec::Role role = SpecOf(info, i).role;
    if (operands[i].value.builder() != nullptr &&
        (role == OperandSpec::kData || role == OperandSpec::kVariadic)) {
      return operands[i].value.dtype();
    }
  }
  return std::nullopt;
}

DType LiteralType(const OperandSpec& spec, DType data) {
  const OperandSpec::Role role = spec.role;
  if (role == OperandSpec::kControl || role == OperandSpec::kOptional)
    return spec.number_type;
  if (role == OperandSpec::kParameter) return data == kF64 ? kF64 : kF32;
  return data;
}

// A default that is computed is attention's scale. It follows from the head
// size of q, and then stays a constant.
void PinHeadSize(const Op& op, const std::vector<Value>& operands) {
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Value q = operands[i];
    if (op.info().operands[i].name == "q" && q && q.builder()->Varies(q) &&
        q.type().rank() > 0)
      q.builder()->RequireExample(q.builder()->DimOf(q, -1));
  }
}

}  // namespace

const OpInfo& ConstantOp::Info() {
  static const OpInfo info = {"constant",
                              OpKind::kConstant,
                              {},
                              "Every element is `value`, rounded to `type`. An "
                              "integer type must hold it exactly."};
  return info;
}

absl::StatusOr<Types> ConstantOp::Infer(const OperandTypes&) {
  if (type == kI64 && !value.long_integer() &&
      std::abs(value.real()) >= Number::kExactBelow) {
    return Invalid(
        "the float %s may have been rounded; give an i64 of this size as an "
        "integer, from -2^63 to 2^63 - 1",
        ToString(value.real()));
  }
  const Number rounded = value.RoundedTo(type);
  if (!IsFloat(type) && rounded != value) {
    return Invalid("%v cannot hold %s exactly", type,
                   ToString(ToAttributeValue(value)));
  }
  value = std::isnan(rounded.real()) ? Number(NAN) : rounded;
  return Types{{type, dims}};
}

const OpInfo& IotaOp::Info() {
  static const OpInfo info = {"iota",
                              OpKind::kIndexing,
                              {},
                              "Each element is its own index along `axis`."};
  return info;
}

absl::StatusOr<Types> IotaOp::Infer(const OperandTypes&) {
  RETURN_IF_ERROR(NormalizeAxis(axis, {type, dims}));
  return Types{{type, dims}};
}

std::vector<Op> ConstantOps() { return {ConstantOp{}, IotaOp{}}; }

Value Constant(GraphBuilder& builder, Number value, DType type, Dims dims) {
  return builder.AddNode(ConstantOp{value, type, std::move(dims)}, {})[0];
}

Value Iota(GraphBuilder& builder, IotaOp op) {
  return builder.AddNode(std::move(op), {})[0];
}

std::optional<double> ConstantValue(const Graph& graph, ValueId id) {
  const Node* node = graph.producer(id);
  if (node == nullptr || node->op.kind() != OpKind::kConstant) return {};
  return node->op.As<ConstantOp>()->value.real();
}

absl::Status PlaceKeywordOperands(const OpInfo& info,
                                  const ByName<Operand>& by_keyword,
                                  std::vector<Operand>& operands) {
  for (size_t slot = 0; slot < info.operands.size(); ++slot) {
    const auto given = by_keyword.find(info.operands[slot].name);
    if (given == by_keyword.end()) continue;
    if (operands.size() > slot)
      return Invalid("%s is given twice", given->first);
    // With too few operands, `Apply` is left to say which are missing.
    if (!info.operands[operands.size()].by_keyword()) break;
    operands.resize(slot);
    operands.push_back(given->second);
  }
  return absl::OkStatus();
}

std::vector<Value> Apply(GraphBuilder& builder, const Op& op,
                         std::vector<Operand> operands, std::string_view name,
                         SizedAttributes attributes) {
  const OpInfo& info = op.info();
  builder.Fail(
      WithContext(Describe(info.name, name), CompleteOperands(info, operands)));
  if (!builder.status().ok()) return builder.AddNode(op, {});

  const DType data = DataTypeOf(info, operands).value_or(builder.number_type());
  std::set<size_t> absent;
  std::vector<Value> values;
  Types types;
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    Operand& operand = operands[slot];
    const OperandSpec::Role role = SpecOf(info, slot).role;
    if (!operand.number && !operand.value && role == OperandSpec::kOptional) {
      absent.insert(slot);
      continue;
    }
    if (!operand.number && !operand.value && role == OperandSpec::kParameter) {
      operand.number = op.Without(absent).DefaultParameter(types);
      if (!SpecOf(info, slot).default_parameter) PinHeadSize(op, values);
    }
    if (operand.number) {
      const ConstantOp literal{*operand.number,
                               LiteralType(SpecOf(info, slot), data)};
      operand.value = operand.size
                          ? builder.AddNode(literal, {}, name,
                                            {{"value", {*operand.size}}})[0]
                          : builder.AddNode(literal, {}, name)[0];
    }
    values.push_back(operand.value);
    types.push_back(operand.value.type());
  }
  return attributes.empty() ? builder.AddNode(op.Without(absent), values, name)
                            : builder.AddNode(op.Without(absent), values, name,
                                              std::move(attributes));
}

std::vector<Value> Apply(const Op& op, std::vector<Operand> operands) {
  for (const Operand& operand : operands) {
    if (GraphBuilder* builder = operand.value.builder()) {
      return Apply(*builder, op, std::move(operands));
    }
  }
  return std::vector<Value>(
      op.info().results.size());  // Refused where they are used.
}

}  // namespace sednn
