#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/strides.h"
#include "dnn/io/lexer.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"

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

using Names = std::vector<std::string>;

template <typename OneOrMore>
std::string SizeText(const OneOrMore& sizes, const Names& names) {
  const auto name_of = [&](ValueId id) { return names[id]; };
  if constexpr (std::is_same_v<OneOrMore, Size>) {
    return sizes.ToString(name_of);
  } else {
    return ToString(sizes, name_of);
  }
}

std::string PortOptions(const Port& port, const SizedShape* sized,
                        const Names& names, int64_t default_uid) {
  std::string text;
  if (sized != nullptr) {
    if (sized->strides) text = " strides" + SizeText(*sized->strides, names);
  } else if (port.aliases == kNone &&
             port.strides != RowMajorStrides(port.type.dims)) {
    absl::StrAppend(&text, " strides", ToString(port.strides));
  }
  if (port.uid != default_uid) absl::StrAppend(&text, " uid ", port.uid);
  return text;
}

// Without those that were never given, which may have no form as text.
std::vector<Attribute> GivenAttributes(const SizedCall& call) {
  const auto defaults = FindOp(call.op.name())->defaults();
  const std::vector<Attribute> unset = FindOp(call.op.name())->attributes();
  std::vector<Attribute> given = call.FixedAttributes();
  std::erase_if(given, [&](const Attribute& attribute) {
    const auto same =
        std::ranges::find(unset, attribute.name, &Attribute::name);
    const std::pair<std::string_view, std::string> required(attribute.name,
                                                            Field::kRequired);
    return same != unset.end() && std::ranges::count(defaults, required) == 0 &&
           ToString(same->value) == ToString(attribute.value);
  });
  return given;
}

std::string NodeLine(const Node& node, const SizedCall* call,
                     const Names& names) {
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
  for (const auto& [name, value] :
       call == nullptr ? node.op.attributes() : GivenAttributes(*call)) {
    arguments.push_back(absl::StrCat(name, "=", ToString(value)));
  }
  for (const auto& [name, sizes] :
       call == nullptr ? SizedAttributes() : call->attributes) {
    arguments.push_back(absl::StrCat(name, "=",
                                     sizes.size() == 1
                                         ? SizeText(sizes[0], names)
                                         : SizeText(sizes, names)));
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

  const Sizing& sizing = graph.sizing();
  for (const NamedSize& size : sizing.named) {
    const int64_t example = sizing.values.at(size.name);
    absl::StrAppend(
        &text, "size ", size.name, " in ",
        ToString(Dims{size.least, size.most}),
        example == size.most ? "" : absl::StrCat(" example ", example), "\n");
  }
  int64_t uid = 0;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Port& input = graph.inputs()[i];
    const SizedShape* const sized = sizing.OfInput(i);
    absl::StrAppend(&text, kKeywords[static_cast<int>(input.role)], " ",
                    names[input.value], ": ", NameOf(input.type.dtype),
                    sized == nullptr ? ToString(input.type.dims)
                                     : SizeText(sized->dims, names),
                    PortOptions(input, sized, names, ++uid), "\n");
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id)
    text += NodeLine(graph.nodes()[id], sizing.OfNode(id), names);
  for (const auto& [name, size] : sizing.derived)
    absl::StrAppend(&text, "size ", name, " = ", SizeText(size, names), "\n");
  for (const Size& condition : sizing.conditions)
    absl::StrAppend(&text, "require ", SizeText(condition, names), "\n");
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Port& output = graph.outputs()[i];
    const std::string name = QuoteIfNeeded(output.name);
    absl::StrAppend(&text, "output ", name);
    if (name != names[output.value]) {
      absl::StrAppend(&text, " = ", names[output.value]);
    }
    if (output.aliases != kNone) {
      absl::StrAppend(&text, " aliases ",
                      names[graph.inputs()[output.aliases].value]);
    }
    absl::StrAppend(
        &text, PortOptions(output, sizing.OfOutput(i), names, ++uid), "\n");
  }
  return text;
}

}  // namespace sednn
