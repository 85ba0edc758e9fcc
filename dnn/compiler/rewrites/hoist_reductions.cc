#include <map>
#include <optional>
#include <ranges>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

// A reduction, restated on the value that its operand is a view of.
struct Restated {
  const Node* node;
  ValueId source;
  ReduceOp op;            // It keeps its dims.
  std::vector<Op> views;  // From the node's result back to that of `op`.
};

// Goes back through transposes, and through reshapes that only merge axes.
Restated Restate(const Graph& graph, const Node& node, const ReduceOp& op) {
  Restated r = {&node, node.operands[0], {op.mode, op.axes, true}};
  r.views.emplace_back(ReshapeOp{graph.type(node.results[0]).dims});
  while (const Node* view = graph.producer(r.source)) {
    Dims dims = graph.type(r.source).dims;
    std::optional<Dims> owners;  // For each axis before the view, that after.
    Op reduced_view = view->op;
    if (const auto* transpose = view->op.As<TransposeOp>()) {
      owners = InversePermutation(transpose->order);
    } else if (view->op.As<ReshapeOp>() && !dims.empty()) {
      owners = SplitAxes(dims, graph.type(view->operands[0]).dims);
      for (const int64_t axis : r.op.axes) dims[axis] = 1;
      reduced_view = ReshapeOp{dims};
    }
    Dims axes;
    for (int64_t axis = 0; owners && axis < std::ssize(*owners); ++axis) {
      if (r.op.Reduces((*owners)[axis])) axes.push_back(axis);
    }
    if (axes.empty()) break;
    r.source = view->operands[0];
    r.op.axes = std::move(axes);
    r.views.push_back(std::move(reduced_view));
  }
  return r;
}

}  // namespace

absl::StatusOr<Graph> HoistReductions(const Graph& graph,
                                      const CompileOptions&) {
  // By the pointwise node. A loop holds one reduction, so the first is taken.
  std::map<NodeId, Restated> hoisted;
  NodeId last_anchor = kNone;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    if (node.op.kind() == OpKind::kAnchor) last_anchor = id;
    const auto* op = node.op.As<ReduceOp>();
    if (op == nullptr) continue;
    Restated restated = Restate(graph, node, *op);
    const NodeId producer = graph.value(restated.source).producer;
    if (producer != kNone && producer < last_anchor &&
        graph.nodes()[producer].op.kind() == OpKind::kPointwise) {
      hoisted.try_emplace(producer, std::move(restated));
    }
  }
  if (hoisted.empty()) return graph;

  Rewriter rewriter(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    if (!rewriter[node.results[0]]) rewriter.Keep(node);
    const auto found = hoisted.find(id);
    if (found == hoisted.end()) continue;
    const auto& [reduction, source, op, views] = found->second;
    Value result = Apply(op, {rewriter[source]})[0];
    for (const Op& view : std::views::reverse(views))
      result = Apply(view, {result})[0];
    rewriter.Replace(*reduction, {result});
  }
  return std::move(rewriter).Finish();
}

}  // namespace sednn
