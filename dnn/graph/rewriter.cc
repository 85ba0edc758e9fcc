#include "dnn/graph/rewriter.h"

#include <algorithm>
#include <ranges>

#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {

Rewriter::Rewriter(Graph source, Role weight_role)
    : source_(std::move(source)),
      builder_(source_.name()),
      values_(source_.values().size()) {
  for (const Port& input : source_.inputs()) {
    const Role role = input.role == Role::kWeight ? weight_role : input.role;
    values_[input.value] = builder_.AddInput(role, input.name, input.type,
                                             {input.strides, input.uid});
  }
}

std::vector<Value> Rewriter::Operands(const Node& node) const {
  std::vector<Value> operands;
  operands.reserve(node.operands.size());
  for (const ValueId id : node.operands) operands.push_back(values_[id]);
  return operands;
}

void Rewriter::Replace(const Node& node, const std::vector<Value>& results) {
  for (size_t i = 0; i < node.results.size(); ++i) {
    values_[node.results[i]] = results[i];
    const std::string& name = source_.value(node.results[i]).name;
    if (!name.empty()) builder_.Name(results[i], name);
  }
  builder_.Fail(CheckCancelled());
}

absl::StatusOr<Graph> Rewriter::Finish(const std::vector<Value>& outputs) && {
  for (size_t i = 0; i < source_.outputs().size(); ++i) {
    const Port& port = source_.outputs()[i];
    builder_.Output(
        port.name, outputs.empty() ? values_[port.value] : outputs[i],
        {port.strides, port.uid,
         port.aliases == kNone ? "" : source_.inputs()[port.aliases].name});
  }
  return std::move(builder_).Build();
}

absl::StatusOr<Graph> RewriteNodes(const Graph& graph, NodeRewrite rewrite) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const std::vector<Value> results = rewrite(node, rewriter.Operands(node));
    if (results.empty()) {
      rewriter.Keep(node);
    } else {
      rewriter.Replace(node, results);
    }
    RETURN_IF_ERROR(rewriter.builder().status());
  }
  return std::move(rewriter).Finish();
}

absl::StatusOr<Graph> Decompose(const Graph& graph,
                                absl::FunctionRef<bool(NodeId)> chosen) {
  return RewriteNodes(graph, [&](const Node& node, const auto& operands) {
    return node.op.is_composite() &&
                   chosen(graph.value(node.results[0]).producer)
               ? node.op.Decompose(operands)
               : std::vector<Value>();
  });
}

absl::StatusOr<Graph> DecomposeAll(Graph graph) {
  while (std::ranges::any_of(graph.nodes(), &Op::is_composite, &Node::op)) {
    ASSIGN_OR_RETURN(graph, Decompose(graph, [](NodeId) { return true; }));
  }
  return RemoveDeadNodes(graph);
}

absl::StatusOr<Graph> RemoveDeadNodes(const Graph& graph) {
  std::vector<bool> live(graph.values().size());
  const auto is_live = [&](const Node& node) {
    return std::ranges::any_of(node.results,
                               [&](ValueId id) { return live[id]; });
  };
  for (const Port& output : graph.outputs()) live[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!is_live(node)) continue;
    for (const ValueId id : node.operands) live[id] = true;
  }
  if (std::ranges::all_of(graph.nodes(), is_live)) return graph;
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (is_live(node)) rewriter.Keep(node);
  }
  return std::move(rewriter).Finish();
}

}  // namespace sednn
