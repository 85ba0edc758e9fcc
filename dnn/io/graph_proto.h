// The binary and JSON forms of a graph, which are those of `GraphProto`.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn {

class GraphProto;

void ToProto(const Graph& graph, GraphProto& proto);
absl::StatusOr<Graph> FromProto(const GraphProto& proto);

std::string ToBinary(const Graph& graph);
std::string ToJson(const Graph& graph);

// Reads the text, JSON or binary form, whichever `contents` holds.
absl::StatusOr<Graph> ReadGraph(std::string_view contents);

// Fails unless `found` lies in [1, newest].
absl::Status CheckFormatVersion(std::string_view format, int found, int newest);

}  // namespace sednn
