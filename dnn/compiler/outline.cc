#include "dnn/compiler/outline.h"

#include "absl/strings/str_cat.h"
#include "dnn/compiler/layout.h"
#include "support/hash.h"

namespace sednn {

std::string StructureOf(const Layout& layout) {
  const Graph& graph = layout.graph;
  std::string text;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    absl::StrAppend(&text, "\n", node.op.name(), layout.at_bind[id] ? "!" : " ",
                    node.results[0]);
    for (const ValueId operand : node.operands)
      absl::StrAppend(&text, " ", operand);
  }
  for (const Port& output : graph.outputs())
    absl::StrAppend(&text, ",", output.value);
  // These decide which steps may run before which.
  for (const Placement& placement : layout.placements)
    absl::StrAppend(&text, " ", placement.base);
  for (const auto& [input, overwriter] : layout.overwriters)
    absl::StrAppend(&text, ",", input, "=", overwriter);
  return StableHash(text);
}

}  // namespace sednn
