#include "hlo/channels_first.h"

#include <algorithm>
#include <map>

#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

bool GivesImage(const Node* node) {
  return node != nullptr && (node->op.As<ConvOp>() || node->op.As<PoolOp>() ||
                             node->op.As<PoolBackwardOp>() ||
                             node->op.name().starts_with("batch_norm"));
}

// Whether it is a batch norm's result, or a sum with one.
bool FollowsBatchNorm(const Graph& graph, ValueId id) {
  const auto is_norm = [&](ValueId x) {
    return ProducerNamed(graph, x, "batch_norm") != nullptr;
  };
  const Node* sum = ProducerNamed(graph, id, "add");
  return sum ? std::ranges::any_of(sum->operands, is_norm) : is_norm(id);
}

// Whether the node is y > 0, and only selects use it.
bool IsMaskOf(const Graph& graph, const Node& node, ValueId y) {
  const ValueInfo& mask = graph.value(node.results[0]);
  const auto selects = [&](NodeId id) {
    const Node& user = graph.nodes()[id];
    return user.op.name() == "select" &&
           IsFloat(graph.type(user.results[0]).dtype);
  };
  return node.op.name() == "cmp_gt" && node.operands[0] == y &&
         ConstantValue(graph, node.operands[1]) == 0.0 && !mask.is_output &&
         mask.type.dims == graph.type(y).dims &&
         std::ranges::all_of(mask.users, selects);
}

}  // namespace

absl::StatusOr<Graph> SinkTransposes(const Graph& graph) {
  ASSIGN_OR_RETURN(const Graph simple, Simplify(graph));
  Rewriter rewriter(simple);
  // For the values that are a transposed image: the order.
  std::map<ValueId, Dims> orders;
  for (const Node& node : simple.nodes()) {
    const ValueId result = node.results[0];
    const auto* transpose = node.op.As<TransposeOp>();
    const std::string& name = simple.value(result).name;
    if (transpose && GivesImage(simple.producer(node.operands[0]))) {
      orders[result] = transpose->order;
      rewriter.builder().Name(rewriter[node.operands[0]], name);
    }
    const auto image = std::ranges::find_if(node.operands, [&](ValueId id) {
      return orders.contains(id) &&
             simple.type(id).dims == simple.type(result).dims;
    });
    if (node.op.kind() != OpKind::kPointwise || image == node.operands.end()) {
      rewriter.Keep(node);
      continue;
    }
    const Dims& order = orders[result] = orders[*image];
    std::vector<Value> operands = rewriter.Operands(node);
    for (Value& x : operands) {
      if (x.dims().empty()) continue;
      x = Transpose(Reshape(x, DimsAtRank(x.dims(), order.size())),
                    InversePermutation(order));
    }
    const Value y = rewriter.builder().AddNode(node.op, operands)[0];
    rewriter[result] = Transpose(rewriter.builder().Name(y, name), order);
  }
  ASSIGN_OR_RETURN(const Graph sunk, std::move(rewriter).Finish());
  return Simplify(sunk);
}

absl::StatusOr<Graph> PackReluMasks(const Graph& graph) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const ValueId y = node.results[0];
    if (rewriter[y]) continue;  // A mask, which came with its ReLU.
    rewriter.Keep(node);
    if (PlainName(node.op) != "relu" ||
        !FollowsBatchNorm(graph, node.operands[0])) {
      continue;
    }
    for (const NodeId id : graph.value(y).users) {
      const Node& user = graph.nodes()[id];
      if (!IsMaskOf(graph, user, y)) continue;
      rewriter.Replace(user,
                       {Convert(Pointwise("cmp_gt", {rewriter[y], 0}), kB1)});
    }
  }
  return std::move(rewriter).Finish();
}

}  // namespace sednn::hlo
