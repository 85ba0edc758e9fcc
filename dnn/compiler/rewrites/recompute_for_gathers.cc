#include <algorithm>
#include <map>
#include <ranges>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

// A gather picks few elements if it leaves this many for each.
constexpr int64_t kLeastSparsity = 16;
constexpr size_t kLongestPath = 12;

// Whether the value lies in memory, however its neighbours are fused.
bool IsAlwaysStored(const Graph& graph, ValueId id) {
  const Node* const producer = graph.producer(id);
  return producer == nullptr || producer->op.kind() >= OpKind::kUpdate;
}

// Whether something needs the value, or a view of it, in memory.
bool IsReadFromMemory(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.value(id);
  return value.is_output || std::ranges::any_of(value.users, [&](NodeId user) {
           const Node& node = graph.nodes()[user];
           return node.op.kind() >= OpKind::kUpdate ||
                  (node.op.kind() == OpKind::kView &&
                   IsReadFromMemory(graph, node.results[0]));
         });
}

// The nodes that lead from a tensor in memory to `id`, last first, if each has
// only that one large operand. Empty unless something else shares them.
std::vector<const Node*> SharedPathTo(const Graph& graph, ValueId id) {
  std::vector<const Node*> path;
  bool shared = false;
  const int64_t elements = graph.type(id).elements();
  const auto is_large = [&](ValueId operand) {
    return graph.type(operand).elements() >= elements;
  };
  while (!IsAlwaysStored(graph, id) && !IsReadFromMemory(graph, id)) {
    const Node& node = *graph.producer(id);
    const OpKind kind = node.op.kind();
    if ((kind != OpKind::kPointwise && kind != OpKind::kView) ||
        std::ranges::count_if(node.operands, is_large) != 1 ||
        path.size() == kLongestPath)
      return {};
    path.push_back(&node);
    shared |= graph.value(id).users.size() > 1;
    id = *std::ranges::find_if(node.operands, is_large);
  }
  if (!shared) path.clear();
  return path;
}

}  // namespace

absl::StatusOr<Graph> RecomputeForGathers(const Graph& graph) {
  const std::vector<bool> fixed = FixedValues(graph);
  std::map<const Node*, std::vector<const Node*>> paths;  // By gather.
  for (const Node& node : graph.nodes()) {
    if (!node.op.As<GatherOp>()) continue;
    const ValueId x = node.operands[0];
    if (fixed[x] || graph.type(node.results[0]).elements() >
                        graph.type(x).elements() / kLeastSparsity)
      continue;
    if (auto path = SharedPathTo(graph, x); !path.empty())
      paths[&node] = std::move(path);
  }
  if (paths.empty()) return graph;

  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<Value> operands = rewriter.Operands(node);
    ValueId original = kNone;
    for (const Node* step : std::views::reverse(paths[&node])) {
      std::vector<Value> own = rewriter.Operands(*step);
      for (size_t i = 0; i < own.size(); ++i) {
        if (step->operands[i] == original) own[i] = operands[0];
      }
      operands[0] = rewriter.builder().AddNode(step->op, own)[0];
      original = step->results[0];
    }
    rewriter.Replace(node, rewriter.builder().AddNode(node.op, operands));
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace sednn
