#include <algorithm>

#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/compiler/rewrites/attention/score_terms.h"
#include "dnn/ops/pointwise.h"

namespace sednn {
namespace {

// The mask that an attention's bias stands for, unless dbias is used. Only a
// vendor's library draws a primitive op's dropout, and it takes no mask.
std::optional<spelled::Source> MaskOf(const Graph& graph, const Node& node) {
  const auto* op = node.op.As<AttentionOp>();
  if (op == nullptr || !op->has("bias") || op->has("mask") ||
      op->IsPrimitive() || Product(op->sizes.scores()) == 0 ||
      (op->backward && graph.IsUsed(op->NamedResults(node.results)["dbias"]))) {
    return std::nullopt;
  }
  const ValueId bias = node.operand("bias");
  const Dims frame = op->sizes.scores();
  const auto place =
      spelled::Place::RowMajor(frame).Narrowed(graph.type(bias).dims);
  if (!place) return std::nullopt;
  const spelled::ScoreTerm term = spelled::ReadBias(graph, {bias, *place});
  return term.visible && term.is_mask() && ExtentsIn(frame, term.visible->place)
             ? term.visible
             : std::nullopt;
}

}  // namespace

absl::StatusOr<Graph> MasksFromBiases(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) {
        return MaskOf(graph, node).has_value();
      })) {
    return graph;
  }
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const std::optional<spelled::Source> mask = MaskOf(graph, node);
    if (!mask) {
      rewriter.Keep(node);
      continue;
    }
    const AttentionOp& op = *node.op.As<AttentionOp>();
    ByName<Value> in = node.op.Named(rewriter.Operands(node));
    const Value bias = in.extract("bias").mapped();
    in["mask"] = PerScore(rewriter, op.sizes.scores(), *mask);
    ByName<Value> results = ApplyByName(op, {in.begin(), in.end()});
    // Nothing reads it.
    results["dbias"] =
        Constant(rewriter.builder(), 0, bias.dtype(), bias.dims());
    rewriter.Replace(node, op.ResultsInOrder(results));
  }
  return std::move(rewriter).Finish();
}

}  // namespace sednn
