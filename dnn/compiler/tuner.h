#pragma once

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "dnn/compiler/match.h"
#include "dnn/compiler/tuning/tuning_cache.h"

namespace sednn {

class Executable;
class Trial;

// Ranks and builds the candidates of one compilation. A candidate that fails to
// build, or gives wrong results, moves to its offer's `declined`.
class Tuner {
 public:
  Tuner(const Target& target, const CompileOptions& options);

  // For matching. They refer to this tuner.
  Shortcuts shortcuts();

  // Ranks each offer's candidates from the cache or else, if tuning is on, by
  // timing them and checking the winner.
  absl::Status Rank(const Layout& layout, const Matches& matches);

  // Builds the best candidate of each offer. Returns whether all built; if not,
  // the offers have changed, and the cover must be chosen again.
  absl::StatusOr<bool> BuildBest(std::vector<Offer*> offers);

  // Builds each offer's best candidate again, for its piece as `batched`. One
  // for which that fails stays as it is.
  absl::Status BuildBatched(const std::vector<Offer*>& offers);

  void TrimCache() const { cache_.Trim(); }

  int candidates_timed() const { return candidates_timed_; }
  int cache_hits() const { return cache_hits_; }

 private:
  struct Job {
    Offer* offer;
    Candidate* candidate;
    absl::Status status;
  };

  void LoadFromCache(Tuning effort, Offer& offer);
  absl::Status BuildAll(std::vector<Job>& jobs) const;
  absl::Status Build(const Offer& offer, Candidate& candidate) const;
  std::vector<Candidate*> Contenders(Offer& offer) const;
  absl::StatusOr<Executable> CompileCheck(const Piece& piece) const;
  absl::Status TuneBatch(absl::Span<Offer* const> offers, Stream& stream);
  absl::Status Tune(Offer& offer, const Executable* trusted, Stream& stream);
  absl::Status Race(Offer& offer, const Trial& trial, Stream& stream);

  const Target& target_;
  const CompileOptions& options_;
  Tuning effort_;
  Allocator allocate_;
  TuningCache cache_;
  int candidates_timed_ = 0;
  int cache_hits_ = 0;
};

}  // namespace sednn
