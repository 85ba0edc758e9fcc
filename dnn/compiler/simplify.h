#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn {

// Whether `random_bernoulli` is expanded like any other shorthand.
enum class Draws : uint8_t { kExpand, kKeep };

// Gives an equivalent graph with the same ports, in which:
//  - a batch norm of weights is folded into the filter before it;
//  - no shorthand op is left, and no slice or indexing op of a packed type;
//  - only constants are empty, and no other node uses one that is;
//  - reshapes and transposes in a row are joined, where that leaves fewer;
//  - no node is dead, repeated, or without effect.
absl::StatusOr<Graph> Simplify(const Graph& graph,
                               Draws draws = Draws::kExpand);

}  // namespace sednn
