#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/strides.h"
#include "dnn/io/lexer.h"
#include "dnn/io/text.h"

namespace sednn {
namespace {

// Each value's own name where that is free, else a made-up one.
std::vector<std::string> UniqueNames(const Graph& graph) {
  std::vector<std::string> names(graph.values().size());
  std::set<std::string> taken;
  for (const Port& input : graph.inputs()) {
    taken.insert(names[input.value] = input.name);
  }
  for (ValueId id = 0; id < std::ssize(names); ++id) {
    if (!names[id].empty()) continue;
    std::string name = graph.value(id).name;
    if (name.empty()) name = absl::StrCat("v", id);
    while (!taken.insert(name).second) absl::StrAppend(&name, "_", id);
    names[id] = name;
  }
  for (std::string& name : names) name = QuoteIfNeeded(name);
  return names;
}

std::string PortOptions(const Port& port, int64_t default_uid) {
  std::string text;
  if (port.aliases == kNone &&
      port.strides != RowMajorStrides(port.type.dims)) {
    absl::StrAppend(&text, " strides", ToString(port.strides));
  }
  if (port.uid != default_uid) absl::StrAppend(&text, " uid ", port.uid);
  return text;
}

std::string NodeLine(const Node& node, const std::vector<std::string>& names) {
  std::vector<std::string> results;
  results.reserve(node.results.size());
  for (const ValueId id : node.results) results.push_back(names[id]);
  std::vector<std::string> arguments;
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const std::string& name = names[node.operands[i]];
    const OperandSpec& spec = node.op.spec(i);
    arguments.push_back(spec.by_keyword() ? absl::StrCat(spec.name, "=", name)
                                          : name);
  }
  for (const auto& [name, value] : node.op.attributes()) {
    arguments.push_back(absl::StrCat(name, "=", ToString(value)));
  }
  return absl::StrCat(absl::StrJoin(results, ", "), " = ", node.op.name(), "(",
                      absl::StrJoin(arguments, ", "), ")\n");
}

}  // namespace

std::string ToText(const Graph& graph) {
  constexpr std::string_view kKeywords[] = {"input", "weight", "scalar"};
  const std::vector<std::string> names = UniqueNames(graph);
  std::string text;
  if (!graph.name().empty()) absl::StrAppend(&text, "# ", graph.name(), "\n");

  int64_t uid = 0;
  for (const Port& input : graph.inputs()) {
    absl::StrAppend(&text, kKeywords[static_cast<int>(input.role)], " ",
                    names[input.value], ": ", input.type,
                    PortOptions(input, ++uid), "\n");
  }
  for (const Node& node : graph.nodes()) text += NodeLine(node, names);
  for (const Port& output : graph.outputs()) {
    const std::string name = QuoteIfNeeded(output.name);
    absl::StrAppend(&text, "output ", name);
    if (name != names[output.value]) {
      absl::StrAppend(&text, " = ", names[output.value]);
    }
    if (output.aliases != kNone) {
      absl::StrAppend(&text, " aliases ",
                      names[graph.inputs()[output.aliases].value]);
    }
    absl::StrAppend(&text, PortOptions(output, ++uid), "\n");
  }
  return text;
}

}  // namespace sednn
