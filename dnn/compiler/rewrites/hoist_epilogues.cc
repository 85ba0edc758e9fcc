#include <algorithm>
#include <map>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/matmul.h"

namespace sednn {
namespace {

// A result lives longer by each anchor that it passes.
constexpr int kMostAnchorsPassed = 4;

class EpilogueHoister {
 public:
  explicit EpilogueHoister(const Graph& graph)
      : graph_(graph), rewriter_(graph), latest_(graph.nodes().size(), kNone) {}

  absl::StatusOr<Graph> Run() && {
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id) Visit(id);
    if (hoisted_.empty()) return graph_;
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id) {
      for (const NodeId early : hoisted_[id]) KeepWithOperands(early);
      KeepWithOperands(id);
    }
    return std::move(rewriter_).Finish();
  }

 private:
  // The first step that reads what follows from a product.
  struct FirstReader {
    NodeId id;
    int anchors_before;
  };

  OpKind KindOf(NodeId id) const { return graph_.nodes()[id].op.kind(); }

  void Visit(NodeId id) {
    const bool is_step = KindOf(id) > OpKind::kView;
    for (const ValueId operand : graph_.nodes()[id].operands) {
      const NodeId from = graph_.value(operand).producer;
      if (from == kNone || latest_[from] == kNone) continue;
      latest_[id] = std::max(latest_[id], latest_[from]);
      if (is_step) Read(id, from);
    }
    if (is_step) latest_[id] = id;
    anchors_ += KindOf(id) == OpKind::kAnchor;
  }

  void Read(NodeId reader, NodeId from) {
    const Node& product = graph_.nodes()[latest_[from]];
    if (!product.op.As<MatmulOp>() && !product.op.As<GroupedMatmulOp>()) return;
    const FirstReader& first =
        first_readers_.try_emplace(latest_[from], reader, anchors_)
            .first->second;
    if (from > first.id && KindOf(reader) == OpKind::kAnchor &&
        anchors_ - first.anchors_before <= kMostAnchorsPassed &&
        graph_.type(graph_.nodes()[from].results[0]).elements() ==
            graph_.type(product.results[0]).elements())
      hoisted_[first.id].push_back(from);
  }

  void KeepWithOperands(NodeId root) {
    std::vector<NodeId> pending = {root};
    while (!pending.empty()) {
      const Node& node = graph_.nodes()[pending.back()];
      const auto missing = std::ranges::find_if(
          node.operands, [&](ValueId id) { return !rewriter_[id]; });
      if (missing != node.operands.end()) {
        pending.push_back(graph_.value(*missing).producer);
        continue;
      }
      if (!rewriter_[node.results[0]]) rewriter_.Keep(node);
      pending.pop_back();
    }
  }

  const Graph& graph_;
  Rewriter rewriter_;
  // By node, the last that it depends on which is not elementwise, or itself.
  std::vector<NodeId> latest_;
  std::map<NodeId, FirstReader> first_readers_;    // By product.
  std::map<NodeId, std::vector<NodeId>> hoisted_;  // By the node they precede.
  int anchors_ = 0;
};

}  // namespace

absl::StatusOr<Graph> HoistEpilogues(const Graph& graph,
                                     const CompileOptions&) {
  return EpilogueHoister(graph).Run();
}

}  // namespace sednn
