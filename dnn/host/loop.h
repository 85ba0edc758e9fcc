#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/host/kernels.h"

namespace sednn::host {

// Runs pointwise ops, reshapes and gathers on one small block after another, so
// that the values between them stay in the cache. Each is still rounded to its
// type. Reductions over the same axes may end it.
class Loop {
 public:
  static bool Holds(const Op& op);
  // Whether a loop that ends at `last` could go on from `node` to its readers.
  static bool Continues(const Graph& graph, const Node& node, const Node& last);
  static absl::StatusOr<Loop> Of(const Piece& piece);

  const Graph& graph() const { return graph_; }
  // The values that a call gives it, in order.
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

  // What it runs over. Each axis on either side of a reshape is a run of these.
  const Dims& dims() const { return dims_; }
  // False for a value that only gathers read.
  bool IsWalked(ValueId id) const { return around_.contains(id); }
  // The reshape of `dims()` to which such a value broadcasts.
  const Dims& DimsAround(ValueId id) const { return around_.at(id); }

  void operator()(const Call& call) const;

 private:
  absl::Status FindDims(const Dims& domain);

  Graph graph_;
  std::vector<ValueId> inputs_;   // Constants too.
  std::vector<ValueId> outputs_;  // The last node's first.
  Dims dims_;
  std::map<ValueId, Dims> around_;
};

}  // namespace sednn::host
