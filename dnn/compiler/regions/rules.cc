#include "dnn/compiler/regions/rules.h"

#include <set>

#include "dnn/compiler/layout_rules.h"

namespace sednn {
namespace {

bool IsElementwise(const Graph& graph, const Region& region) {
  return std::ranges::all_of(region, [&](NodeId id) {
    const Node& node = graph.nodes()[id];
    return node.op.kind() == OpKind::kPointwise || node.operands.empty();
  });
}

// Whether all that the region stores needs `target` only by way of `result`. A
// kernel must then have read an element of the one before it writes the other.
bool IsReadOnlyFor(const Graph& graph, const Region& region, ValueId target,
                   ValueId result) {
  std::set<ValueId> dependent = {target};
  for (const NodeId id : region) {
    const Node& node = graph.nodes()[id];
    if (node.results[0] == result ||
        std::ranges::none_of(node.operands, [&](ValueId operand) {
          return dependent.contains(operand);
        }))
      continue;
    if (IsUsedOutside(graph.value(node.results[0]), region)) return false;
    dependent.insert(node.results[0]);
  }
  return true;
}

}  // namespace

bool IsUsedOutside(const ValueInfo& value, const Region& region) {
  return value.is_output || std::ranges::any_of(value.users, [&](NodeId user) {
           return !Contains(region, user);
         });
}

bool IsStored(const Graph& graph, ValueId id, const Region& region) {
  if (graph.producer(id)->op.kind() == OpKind::kView) return false;
  std::vector<ValueId> names = {id};  // The value, and its views in the region.
  for (size_t i = 0; i < names.size(); ++i) {
    const ValueInfo& value = graph.value(names[i]);
    if (IsUsedOutside(value, region)) return true;
    for (const NodeId user : value.users) {
      const Node& node = graph.nodes()[user];
      if (node.op.kind() == OpKind::kView) names.push_back(node.results[0]);
    }
  }
  return false;
}

bool ReadsBeforeOverwrites(const Layout& layout, const Region& region) {
  const Graph& graph = layout.graph;
  const NodeId root = region.back();
  for (const NodeId id : region) {
    const Node& node = graph.nodes()[id];
    for (const ValueId operand : node.operands) {
      const auto found =
          layout.overwriters.find(layout.placements[operand].base);
      if (found == layout.overwriters.end()) continue;
      const auto [target, result] = *found;
      const ValueInfo& written = graph.value(result);
      if (written.producer > root) continue;
      // An update, or a batch norm, may overwrite what it alone reads.
      const bool own =
          written.producer == id &&
          (node.op.kind() == OpKind::kUpdate ||
           (written.users.empty() && node.op.kind() != OpKind::kPointwise));
      if (!own && (!Contains(region, written.producer) || operand != target ||
                   !IsElementwise(graph, region) ||
                   !IsReadOnlyFor(graph, region, target, result))) {
        return false;
      }
    }
  }
  return true;
}

bool Transposes(const Layout& layout, const Node& node) {
  if (node.op.kind() != OpKind::kPointwise) return false;
  const ValueId result = node.results[0];
  const Dims& dims = layout.graph.type(result).dims;
  return std::ranges::any_of(node.operands, [&](ValueId id) {
    return layout.graph.type(id).dims == dims &&
           Cross(dims, layout.placements[id].strides,
                 layout.placements[result].strides);
  });
}

bool CanRunAsOne(const Layout& layout, const Region& region) {
  const NodeId root = region.back();
  for (const NodeId id : region) {
    if (layout.at_bind[id] != layout.at_bind[root]) return false;
    for (const ValueId result : layout.graph.nodes()[id].results) {
      for (const NodeId user : layout.graph.value(result).users) {
        if (user < root && !Contains(region, user)) return false;
      }
    }
  }
  return ReadsBeforeOverwrites(layout, region);
}

}  // namespace sednn
