#include <algorithm>
#include <map>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<Graph> SinkBroadcasts(const Graph& graph,
                                     const CompileOptions&) {
  const auto is_broadcast = [](const Node& node) {
    return node.op.As<BroadcastOp>() != nullptr;
  };
  if (std::ranges::none_of(graph.nodes(), is_broadcast)) return graph;
  // Vendors decline an operand with a stride of 0, so an anchor's stays whole.
  const auto sinks_past = [&](const Node& node) {
    return node.op.kind() == OpKind::kPointwise &&
           std::ranges::none_of(
               graph.value(node.results[0]).users, [&](NodeId user) {
                 return graph.nodes()[user].op.kind() == OpKind::kAnchor;
               });
  };
  std::map<ValueId, Value> sources;  // Of the new graph's broadcasts.
  const auto source_of = [&](Value x) {
    const auto found = sources.find(x.id());
    return found == sources.end() ? x : found->second;
  };
  const auto sink = [&](const Node& node,
                        std::vector<Value> operands) -> std::vector<Value> {
    const TensorType& type = graph.type(node.results[0]);
    if ((!is_broadcast(node) && !sinks_past(node)) || IsPacked(type.dtype))
      return {};
    std::ranges::transform(operands, operands.begin(), source_of);
    const Value small =
        is_broadcast(node)
            ? operands[0]
            : Apply(node.op, {operands.begin(), operands.end()})[0];
    if (small.dims() == type.dims) return {small};
    const Value whole = Broadcast(small, type.dims);
    sources[whole.id()] = small;
    return {whole};
  };
  ASSIGN_OR_RETURN(const Graph sunk, RewriteNodes(graph, sink));
  return RemoveDeadNodes(sunk);
}

}  // namespace sednn
