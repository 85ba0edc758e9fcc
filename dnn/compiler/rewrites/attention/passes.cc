#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<AttentionPass> AddAttentionPass(
    const Graph& graph, const std::vector<Value>& inputs,
    const std::vector<Value>& saved, const RecognitionOptions& options) {
  if (inputs.empty() || inputs.size() != graph.inputs().size()) {
    return Invalid("the graph takes %d inputs, got %d", graph.inputs().size(),
                   inputs.size());
  }
  if (!saved.empty() && saved.size() != 2)
    return Invalid("saved must be o and lse, got %d values", saved.size());
  ASSIGN_OR_RETURN(const Graph fused, RecognizeAttention(graph, options));
  GraphBuilder& builder = *inputs[0].builder();
  std::vector<Value> values(fused.values().size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[fused.inputs()[i].value] = inputs[i];
  AttentionPass pass;
  for (const Node& node : fused.nodes()) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId id : node.operands) operands.push_back(values[id]);
    const bool is_forward = node.op.name() == "attention";
    std::vector<Value> results;
    // One whose `sum` counts the keys of hidden rows must run again.
    if (is_forward && !saved.empty() && !fused.IsUsed(node.results.back())) {
      for (size_t i = 0; i < saved.size(); ++i)
        results.push_back(Reshape(saved[i], fused.type(node.results[i]).dims));
    } else {
      results = builder.AddNode(node.op, operands);
    }
    RETURN_IF_ERROR(builder.status());
    if (is_forward) pass.saved = {results[0], results[1]};
    for (size_t i = 0; i < results.size(); ++i)
      values[node.results[i]] = results[i];
  }
  for (const Port& output : fused.outputs())
    pass.outputs.push_back(values[output.value]);
  return pass;
}

}  // namespace sednn
