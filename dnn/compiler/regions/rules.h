// What every kind of region keeps to.
#pragma once

#include <algorithm>

#include "dnn/compiler/regions.h"

namespace sednn {

inline constexpr size_t kMaxLoopNodes = 48;
// A kernel has room for 512 parameters, and compiles slowly long before that.
inline constexpr size_t kMaxLoopOperands = 192;

// The region need not be in order.
inline bool Contains(const Region& region, NodeId id) {
  return std::ranges::find(region, id) != region.end();
}

bool IsUsedOutside(const ValueInfo& value, const Region& region);

// Whether the region's step must write the value to memory: something outside
// reads it, directly or through views. A view itself is never written.
bool IsStored(const Graph& graph, ValueId id, const Region& region);

// A region reads its inputs when its root runs, which must not be after an
// aliased input was overwritten. If the region itself overwrites one, each
// element must be read only by the thread that then writes it.
bool ReadsBeforeOverwrites(const Layout& layout, const Region& region);

// Whether a pointwise node's result lies across one of its large operands in
// memory. Only a loop over tiles does that well, and it holds no reduction.
bool Transposes(const Layout& layout, const Node& node);

}  // namespace sednn
