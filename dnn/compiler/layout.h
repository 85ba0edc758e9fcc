#pragma once

#include <functional>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/layout_rules.h"
#include "dnn/compiler/piece/layout_query.h"
#include "dnn/graph/graph.h"

namespace sednn {

// A graph in which every value has a place. Each view op is free: it shows its
// operand's memory. An `identity` op is a copy to another place.
struct Layout {
  // Of the value's first element, in bytes, up to `kFullAlignment`.
  int AlignmentOf(ValueId id) const;

  Graph graph;
  std::vector<Placement> placements;  // By value.
  // The bases that lie in the caller's memory, each with its place in
  // `ports()`.
  std::map<ValueId, int> ports;
  // The inputs that are aliased, each with the value that overwrites it. All
  // other nodes that read such an input come before the one that gives that
  // value.
  std::map<ValueId, ValueId> overwriters;
  // By node: whether it runs once, when the weights are bound.
  std::vector<bool> at_bind;
  int port_alignment = 0;
};

// Whether the node can write `result` over `operand` as it goes.
bool WorksInPlace(const Node& node, ValueId result, ValueId operand);

// As `Engine::WantedStrides`.
using LayoutWishes = std::function<std::optional<Dims>(const LayoutQuery&)>;

// `graph` must be simplified.
absl::StatusOr<Layout> AssignLayouts(const Graph& graph, int port_alignment,
                                     const LayoutWishes& wishes = nullptr);

}  // namespace sednn
