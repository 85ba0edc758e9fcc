#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

// Below this, a pass over the tensor costs no more than its launch.
constexpr int64_t kLeastElements = 1 << 16;
constexpr int64_t kLeastRow = 32;

bool IsInLoop(const Node& node) {
  return node.op.kind() == OpKind::kPointwise ||
         node.op.kind() == OpKind::kReduction;
}

// Whether it subtracts something small, such as a mean, from `x`.
bool Centres(const Graph& graph, const Node& node, ValueId x) {
  return node.op.name() == "sub" && node.operands[0] == x &&
         graph.type(node.operands[1]).elements() * kLeastRow <=
             graph.type(x).elements() &&
         graph.type(node.results[0]) == graph.type(x);
}

// The readers of `id` and of what is repeated with it, which are added to
// `repeated`. -1 if one needs it in memory.
int LoopsReading(const Graph& graph, ValueId id, bool centred,
                 std::vector<ValueId>& repeated) {
  const size_t before = repeated.size();
  int count = graph.value(id).is_output ? -1 : 0;
  for (const NodeId user : graph.value(id).users) {
    if (count < 0) break;
    const Node& node = graph.nodes()[user];
    const bool centres = !centred && Centres(graph, node, id);
    int more = -1;
    if (centres || node.op.kind() == OpKind::kView)
      more = LoopsReading(graph, node.results[0], centred || centres, repeated);
    if (more < 0 && IsInLoop(node)) more = 1;
    count = more < 0 ? -1 : count + more;
  }
  repeated.push_back(id);
  if (count < 0) repeated.resize(before);
  return count;
}

bool IsWidening(const Graph& graph, const Node& node) {
  return node.op.As<ConvertOp>() &&
         !IsPacked(graph.type(node.operands[0]).dtype) &&
         BitWidth(graph.type(node.operands[0]).dtype) <
             BitWidth(graph.type(node.results[0]).dtype);
}

bool IsLargeAndNeverOverwritten(const Graph& graph, ValueId id) {
  return graph.type(id).elements() >= kLeastElements &&
         std::ranges::none_of(graph.outputs(), [&](const Port& output) {
           return output.aliases != kNone &&
                  graph.inputs()[output.aliases].value == id;
         });
}

// A new copy of a shared value, from the first that is not shared.
Value Repeated(Rewriter& rewriter, const std::vector<bool>& shared,
               ValueId id) {
  const Node& node = *rewriter.source().producer(id);
  std::vector<Value> operands = rewriter.Operands(node);
  if (!node.op.As<ConvertOp>() && !operands.empty() && shared[node.operands[0]])
    operands[0] = Repeated(rewriter, shared, node.operands[0]);
  return rewriter.builder().AddNode(node.op, operands)[0];
}

absl::StatusOr<Graph> RepeatForEachLoop(const Graph& graph, bool any_centring) {
  const std::vector<bool> fixed = FixedValues(graph);
  std::vector<bool> shared(graph.values().size());
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> repeated;
    const ValueId result = node.results[0];
    const bool centres = any_centring && !node.operands.empty() &&
                         Centres(graph, node, node.operands[0]);
    const bool is_cheap =
        node.op.As<IotaOp>() != nullptr ||
        (!fixed[result] && (centres || IsWidening(graph, node)) &&
         IsLargeAndNeverOverwritten(graph, node.operands[0]));
    if (!is_cheap || LoopsReading(graph, result, centres, repeated) < 2)
      continue;
    for (const ValueId id : repeated) shared[id] = true;
  }
  if (std::ranges::count(shared, true) == 0) return graph;

  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    std::vector<Value> operands = rewriter.Operands(node);
    for (size_t i = 0; IsInLoop(node) && i < operands.size(); ++i) {
      if (!shared[node.operands[i]]) continue;
      operands[i] = i > 0 && node.operands[i] == node.operands[0]
                        ? operands[0]
                        : Repeated(rewriter, shared, node.operands[i]);
    }
    rewriter.Replace(node, rewriter.builder().AddNode(node.op, operands));
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace

absl::StatusOr<Graph> RepeatWideValues(const Graph& graph) {
  return RepeatForEachLoop(graph, /*any_centring=*/false);
}

absl::StatusOr<Graph> RepeatWideAndCentredValues(const Graph& graph) {
  return RepeatForEachLoop(graph, /*any_centring=*/true);
}

}  // namespace sednn
