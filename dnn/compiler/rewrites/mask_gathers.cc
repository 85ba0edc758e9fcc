#include <algorithm>
#include <cmath>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// Which operand of a `select` between whole rows and +0 is their gather.
std::optional<int> GatheredSide(const Graph& graph, const Node& node) {
  if (node.op.name() != "select") return std::nullopt;
  const Dims& dims = graph.type(node.results[0]).dims;
  if (dims.size() != 2 || graph.type(node.operands[0]).dims != Dims{dims[0], 1})
    return std::nullopt;
  for (const int side : {1, 2}) {
    const ValueInfo& rows = graph.value(node.operands[side]);
    const Node* const gather =
        ProducerNamed(graph, node.operands[side], "gather");
    const std::optional<double> other =
        ConstantValue(graph, node.operands[3 - side]);
    if (gather != nullptr && gather->op.As<GatherOp>()->axis == 0 &&
        graph.type(gather->operands[1]).dims == Dims{dims[0]} &&
        rows.type.dims == dims && !rows.is_output && rows.users.size() == 1 &&
        other == 0.0 && !std::signbit(*other))
      return side;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> MaskGathers(const Graph& graph, const CompileOptions&) {
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) {
        return GatheredSide(graph, node).has_value();
      }))
    return graph;
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const std::optional<int> side = GatheredSide(graph, node);
    if (!side) {
      rewriter.Keep(node);
      continue;
    }
    const std::vector<Value> gathered =
        rewriter.Operands(*graph.producer(node.operands[*side]));
    const Value rows = Convert(gathered[1], kI64);
    const Value mask = Reshape(rewriter[node.operands[0]], rows.dims());
    rewriter.Replace(
        node, {Gather(gathered[0], *side == 1 ? Select(mask, rows, -1)
                                              : Select(mask, -1, rows))});
  }
  ASSIGN_OR_RETURN(const Graph rewritten, std::move(rewriter).Finish());
  return RemoveDeadNodes(rewritten);
}

}  // namespace sednn
