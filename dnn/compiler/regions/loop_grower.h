#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "dnn/compiler/regions.h"
#include "dnn/compiler/regions/row_shape.h"

namespace sednn {

// Grows a set of nodes toward the graph's inputs, for as long as one loop could
// compute it with little repeated work. Give it a start, then call `Grow`.
class LoopGrower {
 public:
  struct Options {
    // Whether a node may join although something after the root reads it.
    bool side_outputs = false;
    // If set, a node joins only if this says so too.
    std::function<bool(NodeId)> admits;
    // Whether its order is free, so that it is in step with both sides of a
    // reshape or a transpose.
    bool follows_views = false;
    // If set, the loop takes a row at a time. Any reductions over these rows
    // may join, and what is computed for a row from them. The start must have
    // a value for each row or for each element.
    std::optional<RowShape> rows;
  };

  // The loop runs at the position of `root`.
  LoopGrower(const Layout& layout, NodeId root, Options options);

  // The loop gives each element of this node's result, whatever its kind.
  void StartWith(NodeId id);
  // The loop gives each element of an operand of some `readers`, which run with
  // it.
  void StartAtOperand(const Region& readers, ValueId operand);
  // As `StartWith`, but the node joins only if it keeps to the rules.
  void Invite(NodeId id);

  // Ascending. It may hold views of what lies outside; see `WithoutFreeViews`.
  Region Grow() &&;

 private:
  // An indexing is one way to map the loop's position to a node's elements. A
  // node that is read both directly and transposed has two.
  static constexpr int kRootIndexing = 0;
  static constexpr int kRowIndexing = -1;  // Only with `Options::rows`.

  // How the loop comes to a node.
  struct Reach {
    std::set<int> indexings;  // The node is evaluated once for each.
    bool repeated = false;    // Many iterations need the same element.
    bool as_data = false;     // Not only on the way to a gather's indices.
  };

  int IndexingOf(NodeId id) const;
  bool MayJoin(NodeId id, const Reach& reach) const;
  // Of the node's operand, if that is in step with the loop's rows.
  std::optional<int> IndexingInRows(const Node& node, int indexing,
                                    const TensorType& operand) const;
  void Join(NodeId id, const Reach& reach);

  const Layout& layout_;
  const Graph& graph_;
  NodeId root_;
  Options options_;
  bool has_rows_ = false;  // It holds a reduction or a row-wise composite.
  bool transposes_ = false;
  size_t operands_ = 0;  // Of all its nodes.
  int last_indexing_ = kRootIndexing;
  Region region_;  // In the order of joining.
  // Latest first, so that all of a node's users are decided before it.
  std::map<NodeId, Reach, std::greater<>> frontier_;
};

// Leaves out the views of values from outside `nodes`, which are ascending. A
// piece takes such a view as an input, at no cost.
Region WithoutFreeViews(const Graph& graph, const Region& nodes);

}  // namespace sednn
