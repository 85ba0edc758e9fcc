#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

constexpr size_t kMaxParts = 128;

bool IsTooWide(const Node& node) {
  return node.op.As<ConcatenateOp>() && node.operands.size() > kMaxParts;
}

}  // namespace

absl::StatusOr<Graph> SplitConcatenations(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), IsTooWide)) return graph;
  return RewriteNodes(graph, [](const Node& node, const auto& parts) {
    if (!IsTooWide(node)) return std::vector<Value>();
    return std::vector{ConcatenateInGroups(
        parts, node.op.As<ConcatenateOp>()->axis, kMaxParts)};
  });
}

}  // namespace sednn
