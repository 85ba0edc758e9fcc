#pragma once

#include <optional>
#include <vector>

namespace sednn::hlo {

// The nodes that `ends` need, each after those that `edges` lists for it.
// Nothing if they have a cycle.
std::optional<std::vector<int>> PostOrder(
    const std::vector<std::vector<int>>& edges, const std::vector<int>& ends);

}  // namespace sednn::hlo
