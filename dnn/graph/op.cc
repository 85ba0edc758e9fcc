#include "dnn/graph/op.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "support/status.h"

namespace sednn {
namespace {

// What each alternative of `Field::member` takes.
constexpr std::string_view kExpectations[] = {
    "true or false", "an integer", "a number", "a type", "a list of integers"};

// An integer also serves as a number, or as a list of one.
bool Assign(const Field& field, const AttributeValue& value) {
  return std::visit(
      []<typename To, typename From>(To* member, const From& given) {
        constexpr bool kInteger = std::is_same_v<From, int64_t>;
        if constexpr (std::is_same_v<To, From>) {
          *member = given;
        } else if constexpr (kInteger && std::is_same_v<To, double>) {
          *member = static_cast<double>(given);
        } else if constexpr (kInteger && std::is_same_v<To, Dims>) {
          member->assign(1, given);
        } else {
          return false;
        }
        return true;
      },
      field.member, value);
}

absl::Status UnknownAttribute(std::string_view name, const OpInfo& info,
                              const std::vector<Field>& fields) {
  std::vector<std::string_view> known;
  known.reserve(fields.size());
  for (const Field& field : fields) known.push_back(field.name);
  for (const OperandSpec& operand : info.operands) {
    if (operand.role == OperandSpec::kParameter) known.push_back(operand.name);
  }
  return Invalid("unknown attribute \"%s\"; %s takes %s", name, info.name,
                 known.empty() ? "none" : absl::StrJoin(known, ", "));
}

}  // namespace

std::string ToString(const AttributeValue& value) {
  return std::visit(
      []<typename T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return held ? "true" : "false";
        } else if constexpr (std::is_same_v<T, double>) {
          char text[32];
          return {text, std::to_chars(text, std::end(text), held).ptr};
        } else if constexpr (std::is_same_v<T, Dims>) {
          return ToString(held);
        } else {
          return absl::StrCat(held);
        }
      },
      value);
}

std::vector<Attribute> Op::attributes() const {
  std::vector<Attribute> attributes;
  for (const Field& field : self_->Fields()) {
    attributes.push_back(
        {std::string(field.name),
         std::visit([](auto* member) { return AttributeValue(*member); },
                    field.member)});
  }
  return attributes;
}

absl::StatusOr<Op> Op::WithAttributes(absl::Span<const Attribute> given) const {
  Op result(self_->Clone());
  const std::vector<Field> fields = result.self_->Fields();
  std::set<std::string_view> assigned;
  for (const Attribute& attribute : given) {
    const auto field = std::ranges::find_if(fields, [&](const Field& known) {
      return absl::EqualsIgnoreCase(known.name, attribute.name);
    });
    if (field == fields.end()) {
      return UnknownAttribute(attribute.name, info(), fields);
    }
    if (!assigned.insert(field->name).second) {
      return Invalid("attribute %s is given twice", field->name);
    }
    if (!Assign(*field, attribute.value)) {
      return Invalid("attribute %s must be %s, got %s", field->name,
                     kExpectations[field->member.index()],
                     ToString(attribute.value));
    }
  }
  for (const Field& field : fields) {
    if (field.required && !assigned.contains(field.name)) {
      return Invalid("attribute %s is required", field.name);
    }
  }
  return result;
}

absl::Status Op::CheckOperands(const OperandTypes& operands) const {
  const std::vector<OperandSpec>& specs = info().operands;
  if (!specs.empty() && specs[0].role == OperandSpec::kVariadic) {
    if (operands.empty()) return Invalid("needs at least one operand");
    return absl::OkStatus();
  }
  if (operands.size() != specs.size()) {
    return Invalid("takes %d operands, got %d", specs.size(), operands.size());
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].role == OperandSpec::kParameter &&
        (operands[i].rank() != 0 || !IsFloat(operands[i].dtype))) {
      return Invalid("%s must be a number or a float scalar, got %v",
                     specs[i].name, operands[i]);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Op> Op::Resolve(const OperandTypes& operands,
                               Types& results) const {
  RETURN_IF_ERROR(CheckOperands(operands));
  Op resolved(self_->Clone());
  ASSIGN_OR_RETURN(results, resolved.self_->Infer(operands));
  for (const TensorType& type : results) RETURN_IF_ERROR(type.Validate());
  return resolved;
}

}  // namespace sednn
