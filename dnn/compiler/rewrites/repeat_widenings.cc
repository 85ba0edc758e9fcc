#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

// Below this, a pass over the tensor costs no more than its launch.
constexpr int64_t kLeastElements = 1 << 16;

bool IsInLoop(const Node& node) {
  return node.op.kind() == OpKind::kPointwise ||
         node.op.kind() == OpKind::kReduction;
}

// The readers of `id` and of its views, or -1 if one needs it in memory.
int LoopsReading(const Graph& graph, ValueId id) {
  if (graph.value(id).is_output) return -1;
  int count = 0;
  for (const NodeId user : graph.value(id).users) {
    const Node& node = graph.nodes()[user];
    const int more = node.op.kind() == OpKind::kView
                         ? LoopsReading(graph, node.results[0])
                     : IsInLoop(node) ? 1
                                      : -1;
    if (more < 0) return -1;
    count += more;
  }
  return count;
}

bool IsSharedWidening(const Graph& graph, const Node& node) {
  if (!node.op.As<ConvertOp>()) return false;
  const TensorType& from = graph.type(node.operands[0]);
  const ValueId to = node.results[0];
  return from.elements() >= kLeastElements && !IsPacked(from.dtype) &&
         BitWidth(from.dtype) < BitWidth(graph.type(to).dtype) &&
         std::ranges::count(
             graph.outputs(), node.operands[0],
             [&](const Port& output) {
               return output.aliases == kNone
                          ? kNone
                          : graph.inputs()[output.aliases].value;
             }) == 0 &&
         LoopsReading(graph, to) > 1;
}

// A new widening, with the views that lead from it to `id`.
Value Repeated(Rewriter& rewriter, ValueId id) {
  const Node& node = *rewriter.source().producer(id);
  const ValueId from = node.operands[0];
  return Apply(
      node.op,
      {node.op.As<ConvertOp>() ? rewriter[from] : Repeated(rewriter, from)})[0];
}

}  // namespace

absl::StatusOr<Graph> RepeatWidenings(const Graph& graph) {
  const std::vector<bool> fixed = FixedValues(graph);
  std::vector<bool> shared(graph.values().size());
  for (const Node& node : graph.nodes()) {
    shared[node.results[0]] =
        node.op.kind() == OpKind::kView
            ? shared[node.operands[0]]
            : !fixed[node.results[0]] && IsSharedWidening(graph, node);
  }
  if (std::ranges::count(shared, true) == 0) return graph;

  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<Value> operands = rewriter.Operands(node);
    for (size_t i = 0; IsInLoop(node) && i < operands.size(); ++i) {
      if (!shared[node.operands[i]]) continue;
      operands[i] = i > 0 && node.operands[i] == node.operands[0]
                        ? operands[0]
                        : Repeated(rewriter, node.operands[i]);
    }
    rewriter.Replace(node, rewriter.builder().AddNode(node.op, operands));
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace sednn
