// Chooses a computation's regions, and compiles those that are taken.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hlo/pass.h"
#include "hlo/splice.h"

namespace sednn::hlo {

class Planner {
 public:
  // Both must outlive this.
  Planner(const dnn::DnnSupport& dnn, const PassOptions& options)
      : dnn_(dnn), options_(options) {}

  // Leaves more of `flow` to XLA where that lets the rest be taken, and adds a
  // report for each region. Only cancellation is an error.
  absl::StatusOr<std::vector<Call>> Plan(Dataflow& flow, bool updates_in_place,
                                         std::vector<RegionReport>& reports);

 private:
  struct Candidate {
    Region region;
    RegionReport report;
  };

  // Each of these two gives false if it has changed `flow`, so that the
  // regions must be found again.
  bool Propose(Dataflow& flow, bool updates_in_place,
               std::vector<Candidate>& candidates) const;
  absl::StatusOr<bool> CompileAll(Dataflow& flow, bool may_change,
                                  std::vector<Candidate>& candidates);

  absl::StatusOr<Executable> Compile(const Dataflow& flow,
                                     const Candidate& candidate);

  const dnn::DnnSupport& dnn_;
  const PassOptions& options_;
  // By fingerprint and `allow_tf32`. A model's layers often give equal regions.
  std::map<std::pair<std::string, bool>, absl::StatusOr<Executable>> compiled_;
};

}  // namespace sednn::hlo
