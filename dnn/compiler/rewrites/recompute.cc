#include <map>
#include <set>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "support/status.h"

namespace sednn {
namespace {

bool IsPointwise(const Node& node) {
  return node.op.kind() == OpKind::kPointwise;
}

// By node: the anchors up to it. Nodes with the same count may share a loop.
std::vector<int> Stretches(const Graph& graph) {
  std::vector<int> stretches;
  int anchors = 0;
  for (const Node& node : graph.nodes())
    stretches.push_back(anchors += node.op.kind() == OpKind::kAnchor);
  return stretches;
}

}  // namespace

absl::StatusOr<Graph> Recompute(const Graph& graph) {
  using Use = std::pair<int, ValueId>;  // By a pointwise node of a stretch.
  const std::vector<int> stretches = Stretches(graph);
  std::set<Use> uses;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    if (!IsPointwise(graph.nodes()[id])) continue;
    for (const ValueId operand : graph.nodes()[id].operands)
      uses.emplace(stretches[id], operand);
  }
  const std::vector<bool> fixed = FixedValues(graph);
  std::map<Use, Value> again;
  for (const auto& [stretch, value] : uses) {
    const Node* producer = graph.producer(value);
    if (producer != nullptr && IsPointwise(*producer) && !fixed[value] &&
        producer->operands.size() == 1 &&
        stretches[graph.value(value).producer] < stretch &&
        uses.contains({stretch, producer->operands[0]})) {
      again[{stretch, value}];
    }
  }
  if (again.empty()) return graph;

  Rewriter rewriter(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    std::vector<Value> operands = rewriter.Operands(node);
    for (size_t i = 0; IsPointwise(node) && i < operands.size(); ++i) {
      const auto found = again.find({stretches[id], node.operands[i]});
      if (found == again.end()) continue;
      const Node& producer = *graph.producer(node.operands[i]);
      if (!found->second)
        found->second = rewriter.builder().AddNode(
            producer.op, rewriter.Operands(producer))[0];
      operands[i] = found->second;
    }
    rewriter.Replace(node, rewriter.builder().AddNode(node.op, operands));
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace sednn
