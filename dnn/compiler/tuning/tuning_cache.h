#pragma once

#include <atomic>
#include <string>

#include "dnn/compiler/match.h"
#include "dnn/compiler/tuning/cache_folder.h"

namespace sednn {

// The options that bar plans, as text for a key.
std::string ConstraintsOf(const CompileOptions& options);

// What one compilation takes from a cache folder and adds to it. A damaged
// entry is a miss, and it or a failure to write is a warning.
class TuningCache {
 public:
  TuningCache(const Target& target, const CompileOptions& options);

  // If an entry was made with at least this effort, puts its results in place
  // of the offer's candidates, ahead of the fallbacks.
  bool Load(Tuning effort, Offer& offer) const;

  // The same for an offer that no engine has seen: an entry holds all that they
  // said.
  bool Recall(Tuning effort, Offer& offer) const;

  // `barred` are the plans that tuning found to be wrong.
  void Store(Tuning effort, const Offer& offer,
             const std::vector<Declined>& barred = {}) const;

  // Keeps the folder to its size limit, if anything was stored.
  void Trim() const;

 private:
  std::string KeyOf(const Offer& offer) const;
  bool Read(Tuning effort, const Offer& offer, TuningEntryProto& entry) const;
  void WarnOnce(std::string_view loss, const absl::Status& cause) const;

  const StreamExecutor* executor_;
  CacheFolder folder_;
  int64_t size_limit_;
  std::string context_;  // The part of the key that all pieces share.
  mutable std::atomic<bool> grew_ = false;
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace sednn
