#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "dnn/graph/builder.h"

namespace sednn {

// Builds a changed copy of a graph, with the same inputs and outputs. The
// caller visits nodes in an order that defines each value before its use.
class Rewriter {
 public:
  // Weights become inputs of `weight_role`.
  explicit Rewriter(Graph source, Role weight_role = Role::kWeight);

  const Graph& source() const { return source_; }
  GraphBuilder& builder() { return builder_; }

  // What stands for a value of the source.
  Value& operator[](ValueId id) { return values_[id]; }
  std::vector<Value> Operands(const Node& node) const;

  // Lets `results` stand for the node's, and passes their names on. The builder
  // then fails if the compilation was cancelled, so every pass notices that.
  void Replace(const Node& node, const std::vector<Value>& results);
  void Keep(const Node& node) {
    Replace(node, builder_.AddNode(node.op, Operands(node)));
  }

  // `outputs`, if given, are used in place of what stands for the source's.
  absl::StatusOr<Graph> Finish(const std::vector<Value>& outputs = {}) &&;

 private:
  Graph source_;
  GraphBuilder builder_;
  std::vector<Value> values_;
};

// Replaces each composite node for which `chosen` holds by its decomposition.
absl::StatusOr<Graph> Decompose(const Graph& graph,
                                absl::FunctionRef<bool(NodeId)> chosen);

// Decomposes until only primitives are left, and none that is dead.
absl::StatusOr<Graph> DecomposeAll(Graph graph);

// Leaves out the nodes that no output depends on.
absl::StatusOr<Graph> RemoveDeadNodes(const Graph& graph);

// Replaces each node by what `rewrite` gives for it and its new operands, or
// keeps it if that is nothing.
using NodeRewrite = absl::FunctionRef<std::vector<Value>(
    const Node&, const std::vector<Value>& operands)>;
absl::StatusOr<Graph> RewriteNodes(const Graph& graph, NodeRewrite rewrite);

}  // namespace sednn
