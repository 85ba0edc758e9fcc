#include <map>

#include "absl/strings/str_cat.h"
#include "dnn/compiler/regions/rules.h"
#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<Cut> CutOut(const Layout& layout, const Region& region) {
  const Graph& graph = layout.graph;
  Cut cut;
  GraphBuilder builder;
  std::map<ValueId, Value> inner;
  const auto import = [&](ValueId id) {
    const Node* producer = graph.producer(id);
    if (producer != nullptr && producer->op.kind() == OpKind::kConstant) {
      return builder.AddNode(producer->op, {})[0];
    }
    const bool scalar =
        producer == nullptr &&
        graph.inputs()[layout.ports.at(id)].role == Role::kScalar;
    cut.inputs.push_back(id);
    cut.piece.alignments.push_back(scalar ? kFullAlignment
                                          : layout.AlignmentOf(id));
    return builder.AddInput(scalar ? Role::kScalar : Role::kInput,
                            absl::StrCat("in", cut.inputs.size()),
                            graph.type(id), {layout.placements[id].strides});
  };
  for (const NodeId id : region) {
    const Node& node = graph.nodes()[id];
    std::vector<Value> operands;
    for (const ValueId operand : node.operands) {
      if (!inner.contains(operand)) inner[operand] = import(operand);
      operands.push_back(inner[operand]);
    }
    const std::vector<Value> results = builder.AddNode(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      inner[node.results[i]] = results[i];
      if (IsStored(graph, node.results[i], region)) {
        cut.outputs.push_back(node.results[i]);
      }
    }
  }
  for (const ValueId id : cut.outputs) {
    builder.Output(absl::StrCat("out", cut.piece.alignments.size()), inner[id],
                   {layout.placements[id].strides});
    cut.piece.alignments.push_back(layout.AlignmentOf(id));
  }
  ASSIGN_OR_RETURN(cut.piece.graph, std::move(builder).Build());
  return cut;
}

}  // namespace sednn
