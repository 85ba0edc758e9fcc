#pragma once

#include <atomic>
#include <string>

#include "dnn/compiler/match.h"

namespace sednn {

// Tuning results and compiled kernels on disk, one file per piece. Safe to
// share between threads and processes. A damaged entry is a miss, and a failure
// to write is a warning.
class TuningCache {
 public:
  TuningCache(const Target& target, const CompileOptions& options);

  // If an entry was made with at least this effort, puts its results in place
  // of the offer's candidates, ahead of the fallbacks.
  bool Load(Tuning effort, Offer& offer) const;

  // `barred` are the plans that tuning found to be wrong.
  void Store(Tuning effort, const Offer& offer,
             const std::vector<Declined>& barred = {}) const;

 private:
  std::string KeyOf(const Offer& offer) const;

  std::string directory_;  // Empty: no cache.
  std::string context_;    // The part of the key that all pieces share.
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace sednn
