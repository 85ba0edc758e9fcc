#include <set>

#include "dnn/compiler/regions/loop_grower.h"
#include "dnn/compiler/regions/rules.h"

namespace sednn {
namespace {

constexpr int kMaxSiblingDistance = 12;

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

}  // namespace

std::vector<Region> LoopsEndingAt(const Layout& layout, NodeId root) {
  std::vector<Region> loops;
  if (layout.graph.nodes()[root].op.kind() >= OpKind::kUpdate) return loops;
  const auto add = [&](const Region& loop) {
    if (loop.size() > 1 && std::ranges::count(loops, loop) == 0 &&
        ReadsBeforeOverwrites(layout, loop))
      loops.push_back(loop);
  };
  const Region alone = GrowLoop(layout, root, {});
  add(alone);
  add(GrowLoop(layout, root, {.side_outputs = true}));
  if (const std::set<NodeId> siblings = SiblingsOf(layout.graph, alone);
      !siblings.empty())
    add(GrowLoop(layout, root, {.side_outputs = true}, siblings));
  return loops;
}

Region LoopAfter(const Layout& layout, NodeId root,
                 const std::set<NodeId>& ends) {
  const Region loop = GrowLoop(
      layout, root, {.admits = [&](NodeId id) { return !ends.contains(id); }});
  return ReadsBeforeOverwrites(layout, loop) ? loop : Region{root};
}

}  // namespace sednn
