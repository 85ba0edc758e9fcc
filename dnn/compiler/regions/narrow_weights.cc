#include "dnn/compiler/engine.h"
#include "dnn/compiler/regions/rules.h"

namespace sednn {
namespace {

// Adds the nodes from a narrow tensor to the anchor's operand, by way of `id`.
// False unless the engine fuses them all, and nothing else reads them.
bool FindDecoding(const Graph& graph, const Engine& engine, const Node& anchor,
                  int place, ValueId id, Region& nodes) {
  const ValueInfo& value = graph.value(id);
  if (BitWidth(value.type.dtype) <= 8) return true;
  const Node* const node = graph.producer(id);
  if (node == nullptr || value.users.size() > 1 ||
      nodes.size() >= kMaxLoopNodes ||
      !engine.Fuses(graph, anchor, place, *node))
    return false;
  nodes.push_back(value.producer);
  for (const ValueId operand : node->operands) {
    if (graph.type(operand).elements() == value.type.elements() &&
        FindDecoding(graph, engine, anchor, place, operand, nodes))
      return true;
  }
  nodes.pop_back();
  return false;
}

}  // namespace

void KeepWeightsNarrow(Layout& layout, const Engine& engine) {
  const Graph& graph = layout.graph;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    Region decoding;
    if (node.op.name() != "matmul" || layout.at_bind[id] ||
        !FindDecoding(graph, engine, node, 1, node.operands[1], decoding))
      continue;
    for (const NodeId member : decoding) layout.at_bind[member] = false;
  }
}

}  // namespace sednn
