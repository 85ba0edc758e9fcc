#include "dnn/io/op_manual.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/ops/ops.h"

namespace sednn {
namespace {

constexpr std::string_view kHead = R"(# Ops

This is what `sednn ops` prints from the ops' definitions. [Graphs](graphs.md) gives the text form and the types.

Operands without `=` go by position. The rest go by keyword, and show their default; `?` marks a required attribute. A default of
`auto`, `all` or `none` cannot be written: leave the argument out.
)";

std::string Argument(const OperandSpec& spec) {
  if (spec.role == OperandSpec::kVariadic)
    return absl::StrCat(spec.name, "...");
  if (!spec.by_keyword()) return std::string(spec.name);
  if (spec.default_parameter) {
    return absl::StrCat(spec.name, "=", *spec.default_parameter);
  }
  return absl::StrCat(spec.name,
                      spec.role == OperandSpec::kOptional ? "=none" : "=auto");
}

}  // namespace

std::string SignatureOf(const Op& op) {
  std::vector<std::string> arguments;
  for (const OperandSpec& spec : op.info().operands)
    arguments.push_back(Argument(spec));
  for (const auto& [name, text] : op.defaults()) {
    arguments.push_back(
        absl::StrCat(name, "=", text == Field::kRequired ? "?" : text));
  }
  return absl::StrCat(absl::StrJoin(op.info().results, ", "), " = ", op.name(),
                      "(", absl::StrJoin(arguments, ", "), ")");
}

std::string OpManual() {
  std::string text(kHead);
  for (const auto& [name, doc, ops] : OpFamilies()) {
    absl::StrAppend(&text, "\n## ", name, "\n\n", doc,
                    doc.empty() ? "" : "\n\n",
                    "| Op | Computes |\n|---|---|\n");
    for (const Op& op : ops) {
      absl::StrAppend(&text, "| `", SignatureOf(op), "` | ", op.info().doc,
                      " |\n");
    }
  }
  return text;
}

}  // namespace sednn
