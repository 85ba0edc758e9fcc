// Puts custom calls in the place of regions.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hlo/partition.h"

namespace sednn::hlo {

struct Call {
  Region region;
  Graph graph;
  std::string executable;  // Serialized.
  int64_t workspace_size = 0;
};

class Splicer {
 public:
  explicit Splicer(const ModuleProto& module);

  // Each output keeps its id and name, and becomes an element of its call's
  // result. What thereby loses its last user is removed.
  absl::StatusOr<ComputationProto> Splice(const Computation& computation,
                                          const std::vector<Call>& calls);

  // XLA takes a changed program's layouts from its parameters and its root,
  // while the caller goes on using `signature`. This makes them agree.
  void KeepSignature(const ModuleProto::Signature& signature,
                     ComputationProto& entry);

 private:
  // With an unused id, from `least_id` on, and an unused name.
  InstructionProto Fresh(std::string_view stem, int64_t least_id);
  InstructionProto CallFor(const Call& call, int64_t least_id);

  // Of the whole module.
  std::set<int64_t> ids_;
  std::set<std::string> names_;
  int added_ = 0;
};

}  // namespace sednn::hlo
