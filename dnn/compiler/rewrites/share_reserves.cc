#include <algorithm>
#include <map>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/sequence/rnn.h"

namespace sednn {
namespace {

// Equal for a forward and its backward.
std::string PassKey(const Node& node, RnnOp op) {
  std::vector<ValueId> operands;
  for (const std::string_view name :
       {"x", "params", "h0", "c0", "lengths", "state"})
    operands.push_back(node.operand(name));
  op.backward = false;
  return NodeKey(op, operands);
}

}  // namespace

absl::StatusOr<Graph> ShareRnnReserves(const Graph& graph,
                                       const CompileOptions& options,
                                       const RnnReserveSize& size_of) {
  std::map<std::string, const Node*> backwards;  // The last of each key.
  for (const Node& node : graph.nodes()) {
    const auto* op = node.op.As<RnnOp>();
    if (op != nullptr && op->backward && !op->IsPrimitive() &&
        node.operand("lengths") == kNone)
      backwards[PassKey(node, *op)] = &node;
  }
  if (backwards.empty()) return graph;

  std::map<std::string, std::vector<Value>> forwards;  // Their results.
  return RewriteNodes(
      graph, [&](const Node& node, const auto& operands) -> std::vector<Value> {
        const auto* given = node.op.As<RnnOp>();
        if (given == nullptr) return {};
        const std::string key = PassKey(node, *given);
        if (given->backward
                ? !forwards.contains(key)
                : !backwards.contains(key) || backwards[key] < &node)
          return {};
        ByName<Value> in = node.op.Named(operands);
        RnnOp op = *given;
        if (op.backward) {
          in["y"] = forwards[key].front();
          in["reserve"] = forwards[key].back();
        }
        op.reserve_bytes = op.backward ? in["reserve"].dims()[0]
                                       : size_of(op, in["x"].type(), options);
        if (op.reserve_bytes == 0) return {};
        std::vector<Operand> slots;
        for (const OperandSpec& spec : op.Info().operands)
          slots.emplace_back(in[spec.name]);
        std::vector<Value> results = Apply(op, slots);
        if (!op.backward) forwards[key] = results;
        results.resize(node.results.size());
        return results;
      });
}

}  // namespace sednn
