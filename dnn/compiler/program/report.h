#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dnn/compiler/piece/plan.h"
#include "dnn/graph/graph.h"

namespace sednn {

// Who runs one piece of an executable, and why.
struct PieceReport {
  std::string name;  // Of its result, or of the nearest value with one.
  std::vector<std::string> ops;
  Plan plan;
  bool at_bind = false;                // It runs once, on the weights.
  bool checked = false;                // Against an independent engine.
  std::optional<double> microseconds;  // If it was timed.
  double roofline_microseconds = 0;
  int64_t workspace_size = 0;  // Of its step alone.
  std::vector<int> reads;  // The positions of the pieces whose results it uses.
  std::vector<Declined> declined;
  std::optional<int64_t> shared_memory_size;  // Of a block, if its engine says.
  int followers = 0;  // So many of the next pieces share its launch.
};

// What a report calls the piece of these nodes: the last name among their
// results, or else that of a value that they lead to.
std::string NameOf(const Graph& graph, const std::vector<NodeId>& nodes);

// As "; engine: reason" for each.
std::string Reasons(const std::vector<Declined>& declined);

// A table with a row for each piece that runs every time. With `reasons`, each
// row is followed by who declined it.
std::string FormatPieces(const std::vector<PieceReport>& pieces, bool reasons);

// The pieces as a Graphviz digraph.
std::string ToDot(const std::vector<PieceReport>& pieces);

}  // namespace sednn
