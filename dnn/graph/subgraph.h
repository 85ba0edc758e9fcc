#pragma once

#include <memory>
#include <string>

namespace sednn {

class Graph;

// An attribute that is a function: a graph from named f64 numbers to one. The
// op that takes it says which names it knows, and in which type it computes.
class Subgraph {
 public:
  explicit Subgraph(const Graph& graph);

  const Graph& graph() const { return *graph_; }

  // As the text form writes it: `{v0 = tanh(x), mul(v0, v0)}`. Equal functions
  // that were built in another order give the same text.
  std::string ToString() const;

  bool operator==(const Subgraph& other) const {
    return ToString() == other.ToString();
  }

 private:
  std::shared_ptr<const Graph> graph_;
};

}  // namespace sednn
