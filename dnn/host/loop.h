#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/host/kernels.h"

namespace sednn::host {

// Runs pointwise ops on one small block after another, so that the values
// between them stay in the cache. Each is still rounded to its type.
class Loop {
 public:
  static bool Holds(const Op& op);
  // Declines a piece with any other op.
  static absl::StatusOr<Loop> Of(const Piece& piece);

  // The values that a call gives it, in order.
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

  void operator()(const Call& call) const;

 private:
  Graph graph_;
  std::vector<ValueId> inputs_;  // Constants too.
  std::vector<ValueId> outputs_;
};

}  // namespace sednn::host
