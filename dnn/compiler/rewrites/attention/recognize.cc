#include "dnn/compiler/rewrites/attention/recognize.h"

#include <algorithm>
#include <map>

#include "dnn/compiler/rewrites/attention/fuser.h"
#include "dnn/compiler/simplify.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

bool HasOp(const Graph& graph, std::string_view name) {
  return std::ranges::count(graph.nodes(), name, [](const Node& node) {
           return node.op.name();
         }) > 0;
}

absl::StatusOr<Graph> Fuse(const Graph& graph,
                           const std::vector<spelled::AttentionMatch>& matches,
                           const RecognitionOptions& options) {
  std::map<ValueId, std::pair<size_t, const spelled::Result*>> replaced;
  for (size_t i = 0; i < matches.size(); ++i) {
    for (const spelled::Result& result : matches[i].uses.results)
      replaced.try_emplace(result.value.id, i, &result);
  }
  Rewriter rewriter(graph);
  std::map<size_t, spelled::Fuser> fusers;
  for (const Node& node : graph.nodes()) {
    if (const auto found = replaced.find(node.results[0]);
        found == replaced.end()) {
      rewriter.Keep(node);
    } else {
      const auto [i, result] = found->second;
      spelled::Fuser& fuser =
          fusers.try_emplace(i, rewriter, matches[i], options).first->second;
      rewriter.Replace(node, {fuser.ValueOf(*result)});
    }
    RETURN_IF_ERROR(rewriter.builder().status());
  }
  ASSIGN_OR_RETURN(const Graph fused, std::move(rewriter).Finish());
  return Simplify(fused, Draws::kKeep);
}

}  // namespace

absl::StatusOr<Graph> RecognizeAttention(const Graph& graph,
                                         const RecognitionOptions& options) {
  if (!HasOp(graph, "matmul") ||
      !(HasOp(graph, "softmax") || HasOp(graph, "exp"))) {
    return graph;
  }
  ASSIGN_OR_RETURN(const Graph simple, Simplify(graph, Draws::kKeep));
  std::vector<spelled::AttentionMatch> matches;
  for (const Node& node : simple.nodes()) {
    RETURN_IF_ERROR(CheckCancelled());
    if (auto match = spelled::MatchAttention(simple, node))
      matches.push_back(*std::move(match));
  }
  if (matches.empty()) return graph;
  return Fuse(simple, matches, options);
}

}  // namespace sednn
