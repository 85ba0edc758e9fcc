#include "dnn/compiler/match.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_join.h"
#include "dnn/compiler/regions/rules.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

// What any step costs, which makes an estimate favour fewer of them.
constexpr double kLaunchMicroseconds = 2;
// At the roofline. A shorter piece gains too little from a plan for its own
// sizes to be worth the compilation of another kernel.
constexpr double kLongPieceMicroseconds = 50;

absl::StatusOr<std::vector<Plan>> AllowedPlans(const Engine& engine,
                                               const Piece& piece,
                                               const CompileOptions& options) {
  ASSIGN_OR_RETURN(std::vector<Plan> plans, engine.Propose(piece, options));
  const auto asks = [&](Heuristic list) {
    return std::ranges::count(options.heuristics, list) > 0;
  };
  const auto unlisted = [&](const Plan& plan) {
    return plan.fallback ? !asks(Heuristic::kFallback)
                         : !asks(Heuristic::kA) && !asks(Heuristic::kB);
  };
  if (!engine.follows_heuristics() && std::erase_if(plans, unlisted) > 0 &&
      plans.empty()) {
    return Decline("has no plan in the heuristic lists that were asked for");
  }
  std::erase_if(plans, [&](const Plan& plan) {
    return (options.deterministic && !plan.deterministic) ||
           (!options.allow_tf32 && plan.tf32);
  });
  if (plans.empty()) {
    return Decline("all its plans use TF32 or vary between runs");
  }
  if (options.strict &&
      std::erase_if(plans, std::mem_fn(&Plan::fallback)) > 0 && plans.empty()) {
    return Decline("has only a fallback, which strict mode refuses");
  }
  for (Plan& plan : plans) Complete(plan, engine);
  return plans;
}

void DropPlansThatRecompile(Offer& offer) {
  const auto recompiles = [](const Candidate& candidate) {
    return candidate.plan.compiles_per_shape;
  };
  const auto serves_all = [&](const Candidate& candidate) {
    return !recompiles(candidate) && !candidate.plan.fallback;
  };
  const auto first = std::ranges::find_if(offer.candidates, recompiles);
  if (first == offer.candidates.end() ||
      std::ranges::none_of(offer.candidates, serves_all))
    return;
  offer.declined.push_back(
      {first->plan.engine, "some of its plans compile anew for each size"});
  std::erase_if(offer.candidates, recompiles);
}

// Only the engine of `earlier` is asked. If it no longer proposes that plan,
// its best guess may take that one's place.
absl::Status AskAgain(const Target& target, const Plan& earlier,
                      const CompileOptions& options, Offer& offer) {
  const Engine* const engine = target.FindEngine(earlier.engine);
  if (engine == nullptr) return Decline("this device has no such engine");
  ASSIGN_OR_RETURN(const std::vector<Plan> plans,
                   AllowedPlans(*engine, offer.piece, options));
  for (const Plan& plan : plans) {
    if (!plan.fallback || earlier.fallback)
      offer.candidates.push_back({plan, Estimate(offer, plan)});
  }
  if (options.avoid_recompiling) DropPlansThatRecompile(offer);
  if (engine->builds_any_plan_safely() &&
      offer.roofline < kLongPieceMicroseconds &&
      std::ranges::count(plans, earlier) == 0 && !offer.candidates.empty())
    offer.candidates.push_back({earlier, Estimate(offer, earlier)});
  std::ranges::stable_sort(offer.candidates, {}, [&](const Candidate& c) {
    return std::pair(c.plan != earlier, c.estimate);
  });
  offer.follows_precedent = true;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Offer>> Ask(const Target& target, Piece piece,
                                           const CompileOptions& options,
                                           const Shortcuts& shortcuts,
                                           const Plan* earlier) {
  auto offer = std::make_unique<Offer>(Offer{std::move(piece)});
  offer->roofline =
      offer->piece.RooflineMicroseconds(target.device, options.allow_tf32);
  if (shortcuts.recall && shortcuts.recall(*offer)) return offer;
  if (earlier != nullptr) {
    RETURN_IF_ERROR(AskAgain(target, *earlier, options, *offer));
    return offer;
  }
  // Once a plan settles the piece, only the last engine is still asked. Its
  // fallback serves if that plan fails to build.
  bool settled = false;
  for (const auto& engine : target.engines) {
    if (!options.Allows(engine->name()) ||
        (settled && engine != target.engines.back()))
      continue;
    RETURN_IF_ERROR(CheckCancelled());
    const auto plans = AllowedPlans(*engine, offer->piece, options);
    if (IsDecline(plans.status())) {
      if (plans.status().message().empty()) continue;
      offer->declined.push_back(
          {std::string(engine->name()), std::string(plans.status().message())});
      continue;
    }
    RETURN_IF_ERROR(plans.status());
    for (const Plan& plan : *plans) {
      offer->candidates.push_back({plan, Estimate(*offer, plan)});
      settled |= shortcuts.settle && plan.settles;
    }
  }
  if (options.avoid_recompiling) DropPlansThatRecompile(*offer);
  std::ranges::stable_sort(offer->candidates, {}, &Candidate::estimate);
  return offer;
}

bool Holds(const std::vector<Region>& regions, const Region& region) {
  return std::ranges::count(regions, region) > 0;
}

class Matcher {
 public:
  Matcher(const Target& target, const Layout& layout,
          const CompileOptions& options, const Shortcuts& shortcuts)
      : target_(target),
        layout_(layout),
        graph_(layout.graph),
        options_(options),
        shortcuts_(shortcuts),
        needed_(graph_.nodes().size()) {
    matches_.by_root.resize(graph_.nodes().size());
  }

  // Walks from the outputs back, and visits only nodes whose results some
  // region that was taken reads.
  absl::StatusOr<Matches> Run() && {
    for (const Engine* engine : target_.AllowedEngines(options_)) {
      RETURN_IF_ERROR(FindPatterns(*engine));
      RETURN_IF_ERROR(GrowAroundAnchors(*engine));
    }
    for (const Port& output : graph_.outputs()) Need(output.value);
    for (NodeId id = static_cast<int>(needed_.size()) - 1; id >= 0; --id) {
      const Node& node = graph_.nodes()[id];
      if (!needed_[id] || node.op.kind() == OpKind::kConstant) continue;
      if (node.op.kind() == OpKind::kView) {
        Need(node.operands[0]);
      } else {
        RETURN_IF_ERROR(MatchRoot(id));
      }
    }
    return std::move(matches_);
  }

  absl::StatusOr<Matches> Repeat(absl::Span<const RegionChoice> choices) && {
    for (const auto& [region, plan] : choices) {
      if (region.empty() || !std::ranges::is_sorted(region) || region[0] < 0 ||
          region.back() >= std::ssize(needed_))
        return Decline("a region is not of this graph");
      ASSIGN_OR_RETURN(const Match match, Try(region, &plan));
      if (match.offer->candidates.empty())
        return Decline("%s has only a fallback at these sizes", plan.engine);
    }
    return std::move(matches_);
  }

 private:
  // Why a region was grown.
  struct Grown {
    NodeId anchor;
    const Engine* engine;
    bool largest;  // Of those for this anchor and engine.
  };

  bool IsFusionOf(const Engine& engine, const Region& region) const {
    for (const NodeId id : region) {
      if (Holds(RegionsAround(layout_, id, engine), region)) return true;
      for (const Pattern& pattern : engine.patterns()) {
        if (Holds(pattern.MatchAt(graph_, id), region)) return true;
      }
    }
    return false;
  }

  std::vector<Region> LoopsAt(NodeId root) const {
    const std::vector<const Engine*> engines = target_.AllowedEngines(options_);
    return LoopsEndingAt(layout_, root, [&](NodeId id) {
      return std::ranges::any_of(engines, [&](const Engine* engine) {
        return engine->HoldsInLoop(graph_, graph_.nodes()[id],
                                   graph_.nodes()[root]);
      });
    });
  }

  // Engines rely on what these searches ensure, and a region may have passed
  // them only because two sizes happened to be equal.
  bool CouldBeFound(const Region& region) const {
    const NodeId root = region.back();
    if (region.size() == 1 || Holds(ChainsEndingAt(layout_, root), region) ||
        Holds(LoopsAt(root), region) ||
        RowLoopEndingAt(layout_, root) == region)
      return true;
    std::set<NodeId> ends;
    for (const NodeId id : region) {
      for (const ValueId operand : graph_.nodes()[id].operands) {
        const NodeId producer = graph_.value(operand).producer;
        if (!std::ranges::binary_search(region, producer))
          ends.insert(producer);
      }
    }
    return LoopAfter(layout_, root, ends) == region ||
           std::ranges::any_of(target_.AllowedEngines(options_),
                               [&](const Engine* engine) {
                                 return IsFusionOf(*engine, region);
                               });
  }

  absl::Status FindPatterns(const Engine& engine) {
    for (const Pattern& pattern : engine.patterns()) {
      for (NodeId id = 0; id < std::ssize(needed_); ++id) {
        RETURN_IF_ERROR(CheckCancelled());
        for (Region& region : pattern.MatchAt(graph_, id)) {
          if (region.size() > 1 && CanRunAsOne(layout_, region)) {
            const NodeId root = region.back();
            fusions_[root].insert(std::move(region));
          }
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status GrowAroundAnchors(const Engine& engine) {
    for (NodeId id = 0; id < std::ssize(needed_); ++id) {
      RETURN_IF_ERROR(CheckCancelled());
      const std::vector<Region> regions = RegionsAround(layout_, id, engine);
      const auto largest = std::ranges::max_element(regions, {}, &Region::size);
      for (const Region& region : regions) {
        grown_[region.back()].emplace(region,
                                      Grown{id, &engine, region == *largest});
        for (const NodeId member : region) {
          if (IsStored(graph_, graph_.nodes()[member].results[0], region))
            ends_.insert(member);
        }
      }
    }
    return absl::OkStatus();
  }

  void Need(ValueId id) {
    const NodeId producer = graph_.value(id).producer;
    if (producer != kNone) needed_[producer] = true;
  }

  // Records the region if an engine takes it.
  absl::StatusOr<Match> Try(const Region& region,
                            const Plan* earlier = nullptr) {
    RETURN_IF_ERROR(CheckCancelled());
    ASSIGN_OR_RETURN(Cut cut, CutOut(layout_, region));
    cut.piece.sm_count = options_.sm_count;
    cut.piece.dynamic_shapes = options_.dynamic_shapes;
    cut.piece.strict_numerics = options_.strict_numerics;
    std::unique_ptr<Offer>& offer = matches_.offers[cut.piece.Key()];
    if (offer == nullptr) {
      if (earlier != nullptr && !CouldBeFound(region))
        return Decline("a region does not hold at these sizes");
      ASSIGN_OR_RETURN(offer, Ask(target_, std::move(cut.piece), options_,
                                  shortcuts_, earlier));
    }
    offer->runs_repeatedly |= !layout_.at_bind[region.back()];
    Match match{region, cut.inputs, cut.outputs, offer.get()};
    if (!offer->candidates.empty()) {
      for (const ValueId id : match.inputs) Need(id);
      matches_.by_root[region.back()].push_back(match);
    }
    return match;
  }

  static bool RunsWell(const Offer& offer) {
    return !offer.candidates.empty() && !offer.candidates[0].plan.fallback;
  }

  void NoteUnfused(const Match& chain) {
    std::vector<std::string> ops = chain.offer->piece.OpNames();
    ops.erase(ops.begin());
    for (const auto& [engine, reason] : chain.offer->declined) {
      matches_.unfused[chain.region.front()].push_back(
          {engine,
           absl::StrCat("with ", absl::StrJoin(ops, "+"), ": ", reason)});
    }
  }

  // One line at most for each anchor and engine, from the engine that asked.
  void NoteUnfused(const Match& match, const Grown& grown) {
    const std::vector<Declined>& declined = match.offer->declined;
    const auto own =
        std::ranges::find(declined, grown.engine->name(), &Declined::engine);
    if (!grown.largest || own == declined.end()) return;
    matches_.unfused[grown.anchor].push_back(
        {own->engine, absl::StrFormat("with %d more ops: %s",
                                      match.region.size() - 1, own->reason)});
  }

  absl::Status MatchFusions(NodeId root) {
    std::set<Region>& fusions = fusions_[root];
    for (Region& chain : ChainsEndingAt(layout_, root))
      fusions.insert(std::move(chain));
    for (const Region& fusion : fusions) {
      ASSIGN_OR_RETURN(const Match match, Try(fusion));
      if (!RunsWell(*match.offer)) NoteUnfused(match);
    }
    for (const auto& [region, grown] : grown_[root]) {
      if (fusions.contains(region)) continue;
      ASSIGN_OR_RETURN(const Match match, Try(region));
      NoteUnfused(match, grown);
    }
    return absl::OkStatus();
  }

  // The smaller loops are still tried, since they may be faster together.
  absl::Status MatchRowLoop(NodeId root, const std::vector<Region>& loops) {
    if (in_row_loops_.contains(root)) return absl::OkStatus();
    const Region loop = RowLoopEndingAt(layout_, root);
    if (loop.empty() || Holds(loops, loop)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Match match, Try(loop));
    if (RunsWell(*match.offer)) in_row_loops_.insert(loop.begin(), loop.end());
    return absl::OkStatus();
  }

  // Returns whether the loops make it needless to try the root alone.
  absl::StatusOr<bool> MatchLoops(NodeId root) {
    const std::vector<Region> loops = LoopsAt(root);
    RETURN_IF_ERROR(MatchRowLoop(root, loops));
    bool fused = false;
    bool swallows_an_end = false;
    for (const Region& loop : loops) {
      ASSIGN_OR_RETURN(const Match match, Try(loop));
      fused |= match.outputs.size() == 1 && RunsWell(*match.offer);
      swallows_an_end |=
          std::any_of(loop.begin(), loop.end() - 1,
                      [&](NodeId id) { return ends_.contains(id); });
    }
    if (!swallows_an_end) return fused;
    // A grown region can be chosen only if some match reads its results.
    const Region rest = LoopAfter(layout_, root, ends_);
    if (rest.size() == 1) return false;
    if (Holds(loops, rest)) return fused;
    ASSIGN_OR_RETURN(const Match match, Try(rest));
    return fused && RunsWell(*match.offer);
  }

  absl::Status MatchRoot(NodeId root) {
    RETURN_IF_ERROR(MatchFusions(root));
    ASSIGN_OR_RETURN(const bool fused, MatchLoops(root));
    // Alone, a pointwise op only adds a pass over memory. A composite may have
    // a kernel of its own.
    const Node& node = graph_.nodes()[root];
    if (fused && !node.op.is_composite()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Match alone, Try({root}));
    if (!fused && alone.offer->candidates.empty() &&
        (node.op.is_composite() || matches_.by_root[root].empty())) {
      matches_.unclaimed.push_back(alone);
      for (const ValueId id : node.operands) Need(id);
    }
    return absl::OkStatus();
  }

  const Target& target_;
  const Layout& layout_;
  const Graph& graph_;
  const CompileOptions& options_;
  const Shortcuts& shortcuts_;
  std::vector<bool> needed_;
  std::map<NodeId, std::set<Region>> fusions_;  // Patterns and chains, by root.
  std::map<NodeId, std::map<Region, Grown>> grown_;  // By root.
  std::set<NodeId> ends_;  // Whose results a grown region stores.
  std::set<NodeId> in_row_loops_;
  Matches matches_;
};

}  // namespace

void Complete(Plan& plan, const Engine& engine) {
  plan.engine = engine.name();
  if (!plan.deterministic) plan.notes.emplace("NONDETERMINISTIC");
  if (plan.tf32) plan.notes.emplace("TENSOR_CORE");
}

double Estimate(const Offer& offer, const Plan& plan) {
  return (kLaunchMicroseconds + offer.roofline) * plan.slowdown;
}

absl::StatusOr<Matches> MatchEngines(const Target& target, const Layout& layout,
                                     const CompileOptions& options,
                                     const Shortcuts& shortcuts) {
  return Matcher(target, layout, options, shortcuts).Run();
}

absl::StatusOr<Matches> MatchChoices(const Target& target, const Layout& layout,
                                     const CompileOptions& options,
                                     const Shortcuts& shortcuts,
                                     absl::Span<const RegionChoice> choices) {
  return Matcher(target, layout, options, shortcuts).Repeat(choices);
}

}  // namespace sednn
