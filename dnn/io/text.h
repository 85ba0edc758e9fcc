// The text form of a graph; docs/graphs.md gives its grammar.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn {

// An error starts with "line N: ".
absl::StatusOr<Graph> ParseGraph(std::string_view text);

// Parses back to a graph with the same fingerprint, ports and uids.
std::string ToText(const Graph& graph);

}  // namespace sednn
