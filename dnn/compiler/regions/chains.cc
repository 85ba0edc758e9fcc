#include "dnn/compiler/regions/rules.h"

namespace sednn {
namespace {

constexpr size_t kMaxLinks = 4;

void ExtendChain(const Layout& layout, const Region& tail,
                 std::vector<Region>& chains) {
  const Graph& graph = layout.graph;
  const Node& first = graph.nodes()[tail.front()];
  if (first.op.kind() == OpKind::kAnchor && tail.size() > 1) {
    if (ReadsBeforeOverwrites(layout, tail)) chains.push_back(tail);
  }
  if (first.op.kind() != OpKind::kPointwise || tail.size() > kMaxLinks) {
    return;
  }
  for (const ValueId operand : first.operands) {
    const ValueInfo& value = graph.value(operand);
    if (value.producer == kNone || value.is_output || value.users.size() > 1 ||
        value.type.dims != graph.type(first.results[0]).dims ||
        layout.at_bind[value.producer] != layout.at_bind[tail.front()] ||
        std::ranges::any_of(graph.producer(operand)->results, [&](ValueId id) {
          return id != operand && graph.IsUsed(id);
        })) {
      continue;
    }
    Region longer = tail;
    longer.insert(longer.begin(), value.producer);
    ExtendChain(layout, longer, chains);
  }
}

}  // namespace

std::vector<Region> ChainsEndingAt(const Layout& layout, NodeId root) {
  std::vector<Region> chains;
  ExtendChain(layout, {root}, chains);
  return chains;
}

}  // namespace sednn
