#include "cuda/codegen/loops/variance.h"

#include <algorithm>

#include "cuda/codegen/loops/rows.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// The `sub` of x and a value per row, if `node` sums its squares.
const Node* DeviationOf(const Graph& graph, const Rows& rows,
                        const Node& node) {
  if (node.op.name() != "reduce_sum" && node.op.name() != "reduce_mean")
    return nullptr;
  const Node* const square = ProducerNamed(graph, node.operands[0], "mul");
  if (square == nullptr || square->operands[0] != square->operands[1])
    return nullptr;
  return rows.Centring(graph, square->operands[0]);
}

// They lie away from the ends, where an image has its odd values.
Value MedianOfSamples(Value x, const Rows& rows) {
  const auto sample = [&](double share) {
    SliceOp op = {Dims(rows.dims.size()), rows.dims};
    for (const int64_t axis : rows.axes) {
      op.start[axis] =
          static_cast<int64_t>(share * static_cast<double>(rows.dims[axis]));
      op.end[axis] = op.start[axis] + 1;
    }
    return Slice(x, op);
  };
  const Value a = sample(0.2113);
  const Value b = sample(0.5371);
  const Value upper = Pointwise("max", {a, b});
  return Pointwise("max", {Pointwise("min", {a, b}),
                           Pointwise("min", {upper, sample(0.7937)})});
}

}  // namespace

absl::StatusOr<Piece> WithOnePassVariances(Piece piece) {
  const Graph graph = piece.graph;
  const Rows rows(piece);
  const auto is_wide = [&](const Port& port) {
    return rows.IsPerElement(port) && BitWidth(port.type.dtype) > 16;
  };
  const auto deviation_of = [&](const Node& node) {
    return DeviationOf(graph, rows, node);
  };
  RETURN_IF_ERROR(rows.CheckAgreement(graph));
  if (std::ranges::any_of(graph.inputs(), is_wide) ||
      std::ranges::none_of(graph.nodes(), deviation_of))
    return Decline("has no variance of 16-bit elements");
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const Node* const sub = deviation_of(node);
    if (sub == nullptr) {
      rewriter.Keep(node);
      continue;
    }
    const Value x = rewriter[sub->operands[0]];
    const Value pivot = MedianOfSamples(x, rows);
    const Value shifted = x - pivot;
    const Value shift = rewriter[sub->operands[1]] - pivot;
    const ReduceOptions over = {rows.axes, true};
    const Value mean = Relu(ReduceMean(shifted * shifted, over) +
                            shift * (shift - ReduceMean(shifted, over) * 2));
    const auto count = static_cast<double>(
        node.op.name() == "reduce_sum" ? Product(rows.column_dims) : 1);
    rewriter.Replace(node,
                     {Reshape(mean * count, graph.type(node.results[0]).dims)});
  }
  ASSIGN_OR_RETURN(piece.graph, std::move(rewriter).Finish());
  ASSIGN_OR_RETURN(piece.graph, RemoveDeadNodes(piece.graph));
  return piece;
}

}  // namespace sednn::gpu
