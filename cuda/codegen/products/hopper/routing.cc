#include "cuda/codegen/products/hopper/routing.h"

#include "cuda/codegen/loops/atomic_scatter.h"

namespace sednn::gpu::products {
namespace {

bool RoutesRows(const Graph& graph, const Node& anchor, const Node& node) {
  return anchor.op.As<GroupedMatmulOp>() &&
         graph.type(node.operands[0]).rank() == 2 &&
         graph.type(node.operands[1]).rank() == 1;
}

}  // namespace

bool GathersRows(const Graph& graph, const Node& anchor, const Node& node) {
  const auto* const op = node.op.As<GatherOp>();
  return op != nullptr && op->axis == 0 && RoutesRows(graph, anchor, node) &&
         node.results[0] == anchor.operands[0];
}

bool ScattersRows(const Graph& graph, const Node& anchor, const Node& node) {
  const auto* const op = node.op.As<ScatterOp>();
  if (op == nullptr || !op->adds || op->axis != 0 ||
      !RoutesRows(graph, anchor, node))
    return false;
  const TensorType& terms = graph.type(node.operands[2]);
  return AccumulatorType(terms.dtype) == kF32 &&
         terms.dims == graph.type(anchor.results[0]).dims;
}

void DeclareGather(Emitter& e, const Node& gather) {
  const int operand = e.piece().OperandOf(gather.operands[0]);
  const Port& tokens = e.piece().port(operand);
  Method(e, "SourceRow", e.graph().type(gather.operands[1]).dims, false,
         [&](const Index& at) {
           const Lanes row = e.Evaluate(gather.operands[1], at);
           e.Line("return U(", row.name, ") < ", e.Size(tokens.type.dims[0]),
                  " ? int(", row.name, ") : -1;");
         });
  e.Line("DEVICE const A* Source(int row) const { return p", operand,
         " + Int(row) * ", e.Size(tokens.strides[0]), "; }");
}

void AddToScatter(Emitter& e, const Node& scatter,
                  const FollowerIndices& indices) {
  const Index& from = indices.at(scatter.operands[2]);
  const int64_t rows = e.graph().type(scatter.results[0]).dims[0];
  const Lanes chosen = e.Evaluate(scatter.operands[1], {from[0]});
  e.RequireUniform(!chosen.varies);
  const Lanes terms = e.Accumulator(kF32, true, 0);
  e.Assign(terms, e.Evaluate(scatter.operands[2], from).at_lane());
  e.Open(
      absl::StrCat("if (counts && U(", chosen.name, ") < ", e.Size(rows), ")"));
  const Index to = e.InLane({e.Declare(chosen.name, rows), from[1]}, 0);
  e.Line("products::AddAtomically(", ScatterSums(e.piece(), scatter).At(e, to),
         ", ", terms.name, ");");
  e.Close();
}

}  // namespace sednn::gpu::products
