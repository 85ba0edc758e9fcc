#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/regions.h"
#include "dnn/compiler/target.h"

namespace sednn {

struct Candidate {
  Plan plan;
  double estimate = 0;  // Microseconds.
  std::optional<double> measured;
  bool checked = false;
  std::string binary;                // From the cache, until it is built.
  std::shared_ptr<const Step> step;  // Once it is built.

  double cost() const { return measured.value_or(estimate); }
};

// What the engines say of one piece. Equal pieces share this.
struct Offer {
  Piece piece;
  double roofline = 0;                // Microseconds.
  std::vector<Candidate> candidates;  // Best first.
  std::vector<Declined> declined;
  bool runs_repeatedly = false;  // False if only `Bind` needs it.
  // By input: whether a run finds it outside L2. See tuning/recency.h.
  std::vector<bool> cold_inputs;
  bool cached = false;  // The tuning cache holds this ranking.
  // Its ranking is a precedent's, which the cache has no need of.
  bool follows_precedent = false;
};

// A region of the graph, and the offer for it.
struct Match {
  Region region;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Offer* offer;
};

struct Matches {
  // By root: the regions that an engine takes. Empty for constants, for views,
  // and for nodes that are only ever run inside a later root's region.
  std::vector<std::vector<Match>> by_root;
  // The nodes that nothing takes, each as a region of its own.
  std::vector<Match> unclaimed;
  // By anchor: why ops after it cannot join it.
  std::map<NodeId, std::vector<Declined>> unfused;
  // By the key of the piece.
  std::map<std::string, std::unique_ptr<Offer>> offers;
};

// Ways to avoid asking every engine about every piece.
struct Shortcuts {
  // Fills an offer that has only its piece and roofline, if it can.
  std::function<bool(Offer&)> recall;
  // See `Plan::settles`.
  bool settle = false;
};

absl::StatusOr<Matches> MatchEngines(const Target& target, const Layout& layout,
                                     const CompileOptions& options,
                                     const Shortcuts& shortcuts = {});

// A region and its plan, from a layout of the same structure at other sizes.
struct RegionChoice {
  const Region& region;
  const Plan& plan;
};

// Only those regions, each with what the plan's engine offers for it now, and
// that plan first. Declines if one could not be a region at these sizes, or its
// engine no longer takes it.
absl::StatusOr<Matches> MatchChoices(const Target& target, const Layout& layout,
                                     const CompileOptions& options,
                                     const Shortcuts& shortcuts,
                                     absl::Span<const RegionChoice> choices);

// Adds what follows from its engine and its flags.
void Complete(Plan& plan, const Engine& engine);

// The time that a plan is expected to take.
double Estimate(const Offer& offer, const Plan& plan);

}  // namespace sednn
