#include "hlo/post_order.h"

#include <cstdint>

namespace sednn::hlo {

std::optional<std::vector<int>> PostOrder(
    const std::vector<std::vector<int>>& edges, const std::vector<int>& ends) {
  enum State : uint8_t { kNew, kOnPath, kDone };
  std::vector<State> states(edges.size(), kNew);
  std::vector<int> order;
  // Nodes with their next edges. A chain may be too long for a thread's stack.
  std::vector<std::pair<int, size_t>> path;
  const auto enter = [&](int node) {
    if (states[node] != kNew) return;
    states[node] = kOnPath;
    path.emplace_back(node, 0);
  };
  for (const int end : ends) {
    enter(end);
    while (!path.empty()) {
      const auto [node, next] = path.back();
      if (next == edges[node].size()) {
        states[node] = kDone;
        order.push_back(node);
        path.pop_back();
        continue;
      }
      ++path.back().second;
      if (states[edges[node][next]] == kOnPath) return std::nullopt;
      enter(edges[node][next]);
    }
  }
  return order;
}

}  // namespace sednn::hlo
