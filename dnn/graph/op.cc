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
    "true or false",        "an integer", "a number",   "a type",
    "a list of integers",   "a type",     "an integer", "a word",
    "a function in braces", "a number"};

// An integer also serves as a number, or as a list of one.
bool Assign(const Field& field, const AttributeValue& value) {
  return std::visit(
      []<typename To, typename From>(To* member, const From& given) {
        constexpr bool kInteger = std::is_same_v<From, int64_t>;
        if constexpr (std::is_same_v<To, From> ||
                      std::is_same_v<To, std::optional<From>> ||
                      (std::is_same_v<To, Number> &&
                       (kInteger || std::is_same_v<From, double>))) {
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

std::optional<AttributeValue> ValueOf(const Field& field) {
  return std::visit(
      []<typename T>(T* member) -> std::optional<AttributeValue> {
        if constexpr (std::is_same_v<T, Number>) {
          return ToAttributeValue(*member);
        } else {
          return *member;
        }
      },
      field.member);
}

absl::Status UnknownAttribute(std::string_view name, const OpInfo& info,
                              const std::vector<Field>& fields) {
  std::vector<std::string_view> known;
  known.reserve(fields.size());
  for (const Field& field : fields) known.push_back(field.name);
  for (const OperandSpec& operand : info.operands) {
    if (operand.by_keyword()) known.push_back(operand.name);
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
        } else if constexpr (std::is_same_v<T, Subgraph>) {
          return held.ToString();
        } else {
          return absl::StrCat(held);
        }
      },
      value);
}

AttributeValue ToAttributeValue(Number number) {
  if (const auto integer = number.long_integer()) return *integer;
  return number.real();
}

std::vector<Attribute> Op::attributes() const {
  std::vector<Attribute> attributes;
  for (const Field& field : self_->Fields()) {
    if (auto value = ValueOf(field)) {
      attributes.push_back({std::string(field.name), *std::move(value)});
    }
  }
  return attributes;
}

std::vector<std::pair<std::string_view, std::string>> Op::defaults() const {
  std::vector<std::pair<std::string_view, std::string>> defaults;
  for (const Field& field : self_->Fields()) {
    const std::optional<AttributeValue> value = ValueOf(field);
    defaults.emplace_back(field.name, field.default_text.empty() && value
                                          ? ToString(*value)
                                          : std::string(field.default_text));
  }
  return defaults;
}

absl::StatusOr<Op> Op::WithAttributes(absl::Span<const Attribute> given) const {
  Op result = Op(self_->Clone()).Without(absent_);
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
                     std::holds_alternative<Subgraph>(attribute.value)
                         ? "a function"
                         : ToString(attribute.value));
    }
  }
  for (const Field& field : fields) {
    if (field.default_text == Field::kRequired &&
        !assigned.contains(field.name)) {
      return Invalid("attribute %s is required", field.name);
    }
  }
  return result;
}

Op Op::Without(std::set<size_t> absent) const {
  Op result(self_);
  result.absent_ = std::move(absent);
  return result;
}

int Op::SlotOf(int position) const {
  for (const size_t slot : absent_) position += slot <= position;
  return position;
}

int Op::PositionOf(int slot) const {
  if (absent_.contains(slot)) return kNone;
  return slot - static_cast<int>(
                    std::distance(absent_.begin(), absent_.lower_bound(slot)));
}

const OperandSpec& Op::spec(int position) const {
  const std::vector<OperandSpec>& specs = info().operands;
  return specs[std::min<size_t>(SlotOf(position), specs.size() - 1)];
}

OperandTypes Op::BySlot(const Types& operands) const {
  OperandTypes slots = {operands, absent_};
  for (const size_t slot : absent_) {
    if (slot <= slots.size()) slots.emplace(slots.begin() + slot);
  }
  return slots;
}

absl::Status Op::CheckOperands(const Types& operands) const {
  const std::vector<OperandSpec>& specs = info().operands;
  for (const size_t slot : absent_) {
    if (slot >= specs.size() || specs[slot].role != OperandSpec::kOptional) {
      return Invalid("operand %d is not optional", slot);
    }
  }
  if (!specs.empty() && specs[0].role == OperandSpec::kVariadic) {
    if (operands.empty()) return Invalid("needs at least one operand");
    return absl::OkStatus();
  }
  if (operands.size() != specs.size() - absent_.size()) {
    return Invalid("takes %d operands, got %d", specs.size() - absent_.size(),
                   operands.size());
  }
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (spec(i).role == OperandSpec::kParameter &&
        (operands[i].rank() != 0 || !IsFloat(operands[i].dtype))) {
      return Invalid("%s must be a number or a float scalar, got %v",
                     spec(i).name, operands[i]);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Op> Op::Resolve(const Types& operands, Types& results) const {
  RETURN_IF_ERROR(CheckOperands(operands));
  Op resolved = Op(self_->Clone()).Without(absent_);
  ASSIGN_OR_RETURN(results, resolved.self_->Infer(BySlot(operands)));
  for (const TensorType& type : results) RETURN_IF_ERROR(type.Validate());
  return resolved;
}

std::vector<Value> Op::Decompose(std::vector<Value> operands) const {
  for (const size_t slot : absent_) operands.emplace(operands.begin() + slot);
  return self_->Decompose(operands);
}

std::optional<Range> Op::ValidRange(int position, const Types& operands) const {
  const auto range = self_->ValidRange(SlotOf(position), BySlot(operands));
  return range ? range : spec(position).range;
}

double Op::DefaultParameter(const Types& operands) const {
  const std::optional<double>& fixed =
      spec(static_cast<int>(operands.size())).default_parameter;
  return fixed ? *fixed : self_->DefaultParameter(BySlot(operands));
}

}  // namespace sednn
