#include <algorithm>
#include <optional>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// Which operand of an `add` is a scatter into zeros that nothing else reads.
std::optional<int> ScatteredTerm(const Graph& graph, const Node& node) {
  if (node.op.name() != "add" ||
      graph.type(node.operands[0]) != graph.type(node.operands[1]) ||
      node.operands[0] == node.operands[1])
    return std::nullopt;
  for (const int side : {1, 0}) {
    const ValueId term = node.operands[side];
    const Node* const scatter = ProducerNamed(graph, term, "scatter_add");
    if (scatter != nullptr && !graph.value(term).is_output &&
        graph.value(term).users.size() == 1 &&
        ConstantValue(graph, scatter->operands[0]) == 0.0)
      return side;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> AccumulateScatters(const Graph& graph,
                                         const CompileOptions&) {
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) {
        return ScatteredTerm(graph, node).has_value();
      }))
    return graph;
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const std::optional<int> side = ScatteredTerm(graph, node);
    if (!side) {
      rewriter.Keep(node);
      continue;
    }
    const Node& scatter = *graph.producer(node.operands[*side]);
    std::vector<Value> operands = rewriter.Operands(scatter);
    operands[0] = rewriter[node.operands[1 - *side]];
    rewriter.Replace(node, rewriter.builder().AddNode(scatter.op, operands));
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace sednn
