#include "cuda/codegen/products/hopper/reductions.h"

#include "cuda/codegen/products/bands.h"
#include "support/math.h"

namespace sednn::gpu::products {
namespace {

const Reducer& ReducerOf(const Node& node) {
  return node.op.As<ReduceOp>()->mode->real;
}

bool ReducesAll(const Graph& graph, ValueId result) {
  return graph.type(result).elements() == 1;
}

}  // namespace

bool ReducesAfter(const Graph& graph, const Node& anchor, const Node& node) {
  const auto* const op = node.op.As<ReduceOp>();
  if (op == nullptr || !anchor.op.As<MatmulOp>()) return false;
  const TensorType& product = graph.type(anchor.results[0]);
  const TensorType& x = graph.type(node.operands[0]);
  const int64_t results = graph.type(node.results[0]).elements();
  return AccumulatorType(x.dtype) == kF32 &&
         x.elements() == product.elements() &&
         (results == 1 ||
          (results == product.dims.back() && x.dims.back() == results &&
           !op->Reduces(x.rank() - 1)));
}

std::vector<Parts> PartsOf(const Graph& graph,
                           const std::vector<const Node*>& reductions,
                           int64_t blocks, int64_t half_tiles, int warps) {
  std::vector<Parts> all;
  for (const Node* node : reductions) {
    const ValueId result = node->results[0];
    const int64_t first =
        all.empty() ? 0 : RoundUp(all.back().end_bytes(), kFullAlignment) / 4;
    all.push_back(
        {.result = result,
         .dims = graph.type(result).dims,
         .count = warps * (ReducesAll(graph, result) ? blocks : half_tiles),
         .first = first});
  }
  return all;
}

void DeclareReductions(Emitter& e, const std::vector<Parts>& reductions) {
  int of_all = 0;
  std::vector<std::string> identities;
  std::vector<std::string> combined;
  std::vector<std::string> places;
  for (const Parts& parts : reductions) {
    const Reducer& reducer = ReducerOf(*e.graph().producer(parts.result));
    of_all |= int{ReducesAll(e.graph(), parts.result)} << places.size();
    identities.push_back(Literal(reducer.identity, kF32));
    combined.push_back(absl::StrCat(e.Function(reducer.combine), "(a, b)"));
    places.push_back(absl::StrCat("reinterpret_cast<f32*>(scratch) + ",
                                  e.Size(parts.first)));
  }
  ConstantMember(e, "int", "kReductions", reductions.size());
  ConstantMember(e, "int", "kReducesAll", of_all);
  if (reductions.empty()) identities = combined = places = {"{}"};
  e.Line("DEVICE f32 Identity(int n) const { return ", Choice("n", identities),
         "; }");
  e.Line("DEVICE f32 Combine(int n, f32 a, f32 b) const { return ",
         Choice("n", combined), "; }");
  e.Line("DEVICE f32* PartsOf(int n) const { return ", Choice("n", places),
         "; }");
}

void Accumulate(Emitter& e, const std::vector<const Node*>& reductions,
                const FollowerIndices& indices, const Affine& column) {
  for (size_t n = 0; n < reductions.size(); ++n) {
    const Node& node = *reductions[n];
    const Index& index = indices.at(node.operands[0]);
    // A transpose may have put another axis last.
    e.RequireUniform(ReducesAll(e.graph(), node.results[0]) ||
                     index.back() == column);
    const Lanes term = e.Evaluate(node.operands[0], index);
    const std::string partial = absl::StrCat("partials[", n, "][l]");
    e.Line("EACH_LANE if (counts) ", partial, " = ",
           e.Function(ReducerOf(node).combine), "(", partial, ", ",
           e.Function(ReducerOf(node).map), "(", term.at_lane(), "));");
  }
}

}  // namespace sednn::gpu::products
