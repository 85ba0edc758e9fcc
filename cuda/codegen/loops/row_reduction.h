#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Writes the code with which a team of threads reduces a row.
class RowReduction {
 public:
  // Gives an expression that combines the variable `own` over the team.
  using OverTeam = absl::FunctionRef<std::string(std::string_view own,
                                                 std::string_view combiner)>;

  // If `shifting` is set, `node` sums the exponentials of that `sub`, and does
  // so online: a thread shifts by its largest term so far, and the row's own
  // shift is needed only at the end.
  RowReduction(Emitter& e, const Node& node, const Node* shifting = nullptr);

  const Node& node() const { return node_; }
  // Adds the terms at `index` to the thread's share.
  void Take(const Index& index) const;
  Lanes Finish(const Index& row, OverTeam over_team) const;

 private:
  Emitter& e_;
  const Node& node_;
  const Node* shifting_;
  const TensorType& terms_;
  const Reducer& reducer_;
  Lanes total_;
  Lanes largest_;
};

}  // namespace sednn::gpu
