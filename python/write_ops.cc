// Prints sednn/_ops.py: a method of the builder for each op's definition.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "dnn/io/op_manual.h"
#include "dnn/ops/ops.h"

namespace sednn {
namespace {

constexpr std::string_view kHead =
    R"("""Generated from the definitions of the ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sednn.builder import Value


class Ops:
    def apply(self, op: str, /, *operands: Value | float, **keywords: Any) -> Value:
        raise NotImplementedError
)";

// By the alternatives of `AttributeValue`.
constexpr std::string_view kTypes[] = {
    "bool", "int", "float", "Any", "int | Sequence[int]", "str", "Any"};

// As `axis: int = -1`. The default is None where Python has no literal for it.
std::string Parameter(const Op& op, std::string_view name,
                      std::string_view default_text) {
  const std::vector<Attribute> attributes = op.attributes();
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  const bool required = default_text == Field::kRequired;
  if (found == attributes.end())
    return absl::StrCat(name, ": Any", required ? "" : " = None");
  const AttributeValue& value = found->value;
  std::string head = absl::StrCat(name, ": ", kTypes[value.index()]);
  if (required) return head;
  if (const bool* flag = std::get_if<bool>(&value))
    return absl::StrCat(head, *flag ? " = True" : " = False");
  const double* number = std::get_if<double>(&value);
  if (ToString(value) == default_text &&
      (number ? std::isfinite(*number)
              : std::holds_alternative<int64_t>(value)))
    return absl::StrCat(head, " = ", default_text);
  return absl::StrCat(head, " | None = None");
}

std::string Method(const Op& op) {
  std::vector<std::string> parameters = {"self"};
  std::vector<std::string> keywords;
  std::vector<std::string> arguments = {absl::StrCat("\"", op.name(), "\"")};
  bool variadic = false;
  for (const OperandSpec& spec : op.info().operands) {
    if (spec.by_keyword()) {
      keywords.push_back(
          absl::StrCat(spec.name, ": Value | float | None = None"));
      arguments.push_back(absl::StrCat(spec.name, "=", spec.name));
      continue;
    }
    variadic = spec.role == OperandSpec::kVariadic;
    arguments.push_back(absl::StrCat(variadic ? "*" : "", spec.name));
    parameters.push_back(absl::StrCat(arguments.back(), ": Value | float"));
  }
  for (const auto& [name, text] : op.defaults()) {
    keywords.push_back(Parameter(op, name, text));
    arguments.push_back(absl::StrCat(name, "=", name));
  }
  if (!variadic && !keywords.empty()) parameters.emplace_back("*");
  parameters.insert(parameters.end(), keywords.begin(), keywords.end());
  return absl::StrFormat(
      "\n    def %s(%s) -> Value:\n        \"\"\"%s\n\n        %s\n"
      "        \"\"\"\n        return self.apply(%s)\n",
      op.name(), absl::StrJoin(parameters, ", "), SignatureOf(op),
      absl::StrReplaceAll(op.info().doc, {{"\\", "\\\\"}, {"\"", "\\\""}}),
      absl::StrJoin(arguments, ", "));
}

}  // namespace
}  // namespace sednn

int main() {  // NOLINT(bugprone-exception-escape)
  std::cout << sednn::kHead;
  for (const sednn::Op& op : sednn::AllOps()) std::cout << sednn::Method(op);
}
