#include <set>

#include "dnn/compiler/regions/loop_grower.h"
#include "dnn/compiler/regions/rules.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

constexpr int kMaxSiblingDistance = 12;
// One thread takes a row that runs across memory.
constexpr int64_t kLongestRowAcross = 64;

Region GrowLoop(const Layout& layout, NodeId root, LoopGrower::Options options,
                const std::set<NodeId>& siblings = {}) {
  LoopGrower grower(layout, root, std::move(options));
  grower.StartWith(root);
  for (const NodeId id : siblings) grower.Invite(id);
  return WithoutFreeViews(layout.graph, std::move(grower).Grow());
}

// Pointwise results shortly before the loop's root that come from a tensor
// which the loop reads too. Computing them in the same loop reads it only once.
std::set<NodeId> SiblingsOf(const Graph& graph, const Region& loop) {
  const NodeId root = loop.back();
  const Dims& dims = graph.type(graph.nodes()[root].results[0]).dims;
  const auto in_step = [&](NodeId id) {
    const Node& node = graph.nodes()[id];
    return node.op.kind() == OpKind::kPointwise &&
           graph.type(node.results[0]).dims == dims;
  };
  std::set<NodeId> siblings;
  if (!std::ranges::all_of(loop, in_step)) return siblings;
  const auto reads_the_same = [&](ValueId operand) {
    const Node* producer = graph.producer(operand);
    return graph.type(operand).dims == dims &&
           (!producer || !producer->operands.empty()) &&
           std::ranges::any_of(loop, [&](NodeId id) {
             return std::ranges::count(graph.nodes()[id].operands, operand) > 0;
           });
  };
  for (NodeId id = std::max(root - kMaxSiblingDistance, 0); id < root; ++id) {
    if (!in_step(id) || Contains(loop, id)) continue;
    const std::vector<ValueId>& operands = graph.nodes()[id].operands;
    size_t paths = std::ranges::count_if(operands, reads_the_same);
    for (const ValueId operand : operands)
      paths += siblings.erase(graph.value(operand).producer);
    if (paths > 0) siblings.insert(id);
  }
  return siblings;
}

bool IsReduction(const Node& node) {
  return node.op.kind() == OpKind::kReduction;
}

// The root itself, or the latest one that it follows by ops which a loop over
// rows can hold, and whose rows suit the root. Null if there is none.
const Node* LatestReduction(const Layout& layout, NodeId root) {
  const Graph& graph = layout.graph;
  const int64_t elements =
      graph.type(graph.nodes()[root].results[0]).elements();
  std::set<NodeId, std::greater<>> pending = {root};
  for (size_t i = 0; i < kMaxLoopNodes && !pending.empty(); ++i) {
    const Node& node = graph.nodes()[pending.extract(pending.begin()).value()];
    if (IsReduction(node)) {
      const RowShape rows(graph, node);
      if ((elements == rows.rows() || elements == Product(rows.dims())) &&
          rows.length() > 1 &&
          (rows.length() <= kLongestRowAcross ||
           rows.AreContiguous(layout.placements[node.operands[0]].strides)))
        return &node;
    } else if (node.op.kind() == OpKind::kPointwise ||
               node.op.As<ReshapeOp>() || node.op.As<BroadcastOp>()) {
      for (const ValueId operand : node.operands) {
        if (graph.producer(operand))
          pending.insert(graph.value(operand).producer);
      }
    }
  }
  return nullptr;
}

// The reductions shortly before `root` that run over the same rows.
std::set<NodeId> SiblingReductions(const Graph& graph, NodeId root) {
  std::set<NodeId> siblings;
  if (!IsReduction(graph.nodes()[root])) return siblings;
  const RowShape rows(graph, graph.nodes()[root]);
  for (NodeId id = std::max(root - kMaxSiblingDistance, 0); id < root; ++id) {
    const Node& node = graph.nodes()[id];
    if (IsReduction(node) && RowShape(graph, node) == rows) siblings.insert(id);
  }
  return siblings;
}

}  // namespace

Region RowLoopEndingAt(const Layout& layout, NodeId root) {
  const std::set<NodeId> siblings = SiblingReductions(layout.graph, root);
  const Node* const reduction = siblings.empty() ? LatestReduction(layout, root)
                                                 : &layout.graph.nodes()[root];
  if (reduction == nullptr) return {};
  const Region loop = GrowLoop(
      layout, root,
      {.side_outputs = true, .rows = RowShape(layout.graph, *reduction)},
      siblings);
  const bool reduces = std::ranges::any_of(
      loop, [&](NodeId id) { return IsReduction(layout.graph.nodes()[id]); });
  return reduces && loop.size() > 1 && ReadsBeforeOverwrites(layout, loop)
             ? loop
             : Region();
}

std::vector<Region> LoopsEndingAt(const Layout& layout, NodeId root,
                                  const std::function<bool(NodeId)>& admits) {
  std::vector<Region> loops;
  if (layout.graph.nodes()[root].op.kind() >= OpKind::kUpdate) return loops;
  const auto add = [&](const Region& loop) {
    if (loop.size() > 1 && std::ranges::count(loops, loop) == 0 &&
        ReadsBeforeOverwrites(layout, loop))
      loops.push_back(loop);
  };
  const Region alone = GrowLoop(layout, root, {.admits = admits});
  add(alone);
  const LoopGrower::Options wide = {.side_outputs = true, .admits = admits};
  add(GrowLoop(layout, root, wide));
  if (const std::set<NodeId> siblings = SiblingsOf(layout.graph, alone);
      !siblings.empty())
    add(GrowLoop(layout, root, wide, siblings));
  return loops;
}

Region LoopAfter(const Layout& layout, NodeId root,
                 const std::set<NodeId>& ends) {
  const Region loop = GrowLoop(
      layout, root, {.admits = [&](NodeId id) { return !ends.contains(id); }});
  return ReadsBeforeOverwrites(layout, loop) ? loop : Region{root};
}

}  // namespace sednn
