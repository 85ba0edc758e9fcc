#include "dnn/compiler/compiler.h"

#include <algorithm>
#include <bit>
#include <set>

#include "dnn/compiler/batches.h"
#include "dnn/compiler/cover.h"
#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/compiler/schedule.h"
#include "dnn/compiler/simplify.h"
#include "dnn/compiler/tuner.h"
#include "dnn/graph/rewriter.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

struct Matched {
  Layout layout;
  Matches matches;
  std::set<std::string> notes;
};

bool Bars(const CompileOptions& options, const Plan& plan) {
  return (options.strict && plan.fallback) ||
         (options.deterministic && !plan.deterministic) ||
         (!options.allow_tf32 && plan.tf32);
}

absl::Status CheckOptions(const Target& target, const CompileOptions& options) {
  if (!std::has_single_bit(static_cast<unsigned>(options.alignment)) ||
      options.alignment < 0) {
    return Invalid("alignment must be a power of two, got %d",
                   options.alignment);
  }
  for (const std::string& name : options.engines) {
    if (target.FindEngine(name) == nullptr) {
      return Invalid("%s has no engine \"%s\"", target.device.name, name);
    }
  }
  const int multiprocessors =
      target.device.compute_capability > 0 ? target.device.core_count : 0;
  if (options.sm_count < 0 || options.sm_count > multiprocessors) {
    return Invalid("sm_count is %d, but %s has %d multiprocessors",
                   options.sm_count, target.device.name, multiprocessors);
  }
  if (options.heuristics.empty()) return Invalid("heuristics must name a list");
  if (options.require_cached &&
      (options.plan || CacheFolder(options.cache_directory).path().empty())) {
    return Invalid("require_cached needs a cache, and excludes a given plan");
  }
  if (options.plan && Bars(options, *options.plan))
    return Invalid("the options bar plan %s", options.plan->ToString());
  return absl::OkStatus();
}

// Replaces the composites among `stuck` by their decompositions, and notes why.
absl::StatusOr<Graph> DecomposeStuck(const Layout& layout,
                                     const std::vector<Match>& stuck,
                                     std::set<std::string>& notes) {
  std::set<NodeId> composites;
  for (const Match& match : stuck) {
    const Op& op = layout.graph.nodes()[match.region.back()].op;
    if (!op.is_composite()) return NothingRuns(layout, match);
    composites.insert(match.region.back());
    notes.insert(absl::StrCat(op.name(), " runs as its decomposition",
                              Reasons(match.offer->declined)));
  }
  return Decompose(layout.graph,
                   [&](NodeId id) { return composites.contains(id); });
}

LayoutWishes WishesOf(std::vector<const Engine*> engines) {
  return [engines = std::move(engines)](
             const LayoutQuery& query) -> std::optional<Dims> {
    for (const Engine* engine : engines) {
      if (auto strides = engine->WantedStrides(query)) return strides;
    }
    return std::nullopt;
  };
}

// A composite that no engine takes is decomposed, and matching starts over.
absl::StatusOr<Matched> MatchEveryNode(const Target& target, Graph graph,
                                       const CompileOptions& options,
                                       const Shortcuts& shortcuts,
                                       std::set<std::string> notes = {}) {
  Matched matched = {.notes = std::move(notes)};
  while (true) {
    ASSIGN_OR_RETURN(graph, Simplify(graph));
    for (const auto& rewrite : target.last_rewrites) {
      ASSIGN_OR_RETURN(graph, rewrite(graph));
    }
    ASSIGN_OR_RETURN(matched.layout,
                     AssignLayouts(graph, options.alignment,
                                   WishesOf(target.AllowedEngines(options))));
    for (const Engine* engine : target.AllowedEngines(options))
      KeepWeightsNarrow(matched.layout, *engine);
    ASSIGN_OR_RETURN(matched.matches,
                     MatchEngines(target, matched.layout, options, shortcuts));
    if (matched.matches.unclaimed.empty()) return matched;
    ASSIGN_OR_RETURN(graph,
                     DecomposeStuck(matched.layout, matched.matches.unclaimed,
                                    matched.notes));
  }
}

absl::StatusOr<Matched> RewriteAndMatch(const Target& target, Graph graph,
                                        const CompileOptions& options,
                                        const Shortcuts& shortcuts = {}) {
  RETURN_IF_ERROR(CheckOptions(target, options));
  const bool on_gpu = target.device.compute_capability > 0;
  ASSIGN_OR_RETURN(
      graph, RecognizeAttention(graph, {options.strict_numerics, on_gpu}));
  ASSIGN_OR_RETURN(graph, MasksFromBiases(graph));
  std::vector<Rewrite> rewrites;
  for (const Engine* engine : target.AllowedEngines(options))
    std::ranges::copy(engine->rewrites(), std::back_inserter(rewrites));
  std::ranges::copy(target.rewrites, std::back_inserter(rewrites));
  if (!rewrites.empty()) {
    ASSIGN_OR_RETURN(graph, Simplify(graph));
  }
  for (const Rewrite& rewrite : rewrites) {
    ASSIGN_OR_RETURN(graph, rewrite(graph, options));
  }
  return MatchEveryNode(target, std::move(graph), options, shortcuts);
}

// The composites whose own plans have all failed to build or proved wrong.
std::vector<Match> FailedComposites(const Matched& matched) {
  std::vector<Match> failed;
  for (const std::vector<Match>& rooted : matched.matches.by_root) {
    if (!rooted.empty() && rooted.back().offer->candidates.empty() &&
        matched.layout.graph.nodes()[rooted.back().region.back()]
            .op.is_composite()) {
      failed.push_back(rooted.back());
    }
  }
  return failed;
}

// The costliest piece of the cover that estimates choose. An anchor, or else a
// norm, counts above the copies around it. Null if there are no steps.
absl::StatusOr<const Match*> MainMatch(const Matched& matched) {
  ASSIGN_OR_RETURN(const auto cover, Cover(matched.layout, matched.matches));
  if (cover.empty()) return nullptr;
  return std::ranges::max(cover, {}, [&](const Match* match) {
    return std::tuple(match->offer->runs_repeatedly,
                      match->offer->piece.Head().op.kind(),
                      match->offer->roofline);
  });
}

// Builds `plan` for the main piece, at a price that keeps it in the cover.
absl::Status Impose(const Plan& plan, const Matched& matched, Tuner& tuner) {
  ASSIGN_OR_RETURN(const Match* const main, MainMatch(matched));
  if (main == nullptr) return Invalid("the graph has no step to take a plan");
  Offer& offer = *main->offer;
  const auto offered =
      std::ranges::find(offer.candidates, plan, &Candidate::plan);
  offer.candidates = {
      Candidate{offered == offer.candidates.end() ? plan : offered->plan}};
  offer.cached = true;  // The caller's choice is not one to store.
  ASSIGN_OR_RETURN(const bool built, tuner.BuildBest({&offer}));
  if (built) return absl::OkStatus();
  return Decline("%s %s", offer.declined.back().engine,
                 offer.declined.back().reason);
}

absl::StatusOr<std::vector<const Match*>> BuildCover(const Matched& matched,
                                                     Tuner& tuner) {
  while (true) {
    ASSIGN_OR_RETURN(auto cover, Cover(matched.layout, matched.matches));
    std::vector<Offer*> offers;
    offers.reserve(cover.size());
    for (const Match* match : cover) offers.push_back(match->offer);
    ASSIGN_OR_RETURN(const bool built, tuner.BuildBest(std::move(offers)));
    if (built) return cover;
  }
}

absl::StatusOr<Executable> CompileOnActiveDevice(
    const Target& target, const Graph& graph, const CompileOptions& options) {
  CompileOptions tuner_options = options;
  // Cached timings could change the cover, and so what a plan refers to.
  if (options.plan) tuner_options.cache_directory = "";
  Tuner tuner(target, tuner_options);
  const Shortcuts shortcuts = options.plan ? Shortcuts() : tuner.shortcuts();
  ASSIGN_OR_RETURN(Matched matched,
                   RewriteAndMatch(target, graph, options, shortcuts));
  absl::StatusOr<std::vector<const Match*>> cover;
  while (true) {
    RETURN_IF_ERROR(options.plan ? Impose(*options.plan, matched, tuner)
                                 : tuner.Rank(matched.layout, matched.matches));
    cover = BuildCover(matched, tuner);
    const std::vector<Match> failed = FailedComposites(matched);
    if (!IsDecline(cover.status()) || failed.empty()) break;
    ASSIGN_OR_RETURN(const Graph simpler,
                     DecomposeStuck(matched.layout, failed, matched.notes));
    ASSIGN_OR_RETURN(matched, MatchEveryNode(target, simpler, options,
                                             shortcuts, matched.notes));
  }
  RETURN_IF_ERROR(cover.status());
  RETURN_IF_ERROR(tuner.BuildBatched(GatherBatches(matched.layout, *cover)));
  Program program = StartProgram(target, graph, options);
  Schedule(matched.layout, matched.matches, *cover, program);
  RETURN_IF_ERROR(CheckCancelled());  // Then the program is unfinished.
  program.notes.assign(matched.notes.begin(), matched.notes.end());
  program.candidates_timed = tuner.candidates_timed();
  program.cache_hits = tuner.cache_hits();
  tuner.TrimCache();
  return Executable(std::make_shared<Program>(std::move(program)));
}

}  // namespace

absl::StatusOr<Executable> Compile(const Target& target, const Graph& graph,
                                   const CompileOptions& options) {
  const CancellationScope scope(options.cancelled);
  const auto active = target.Activate();
  absl::StatusOr<Executable> executable =
      CompileOnActiveDevice(target, graph, options);
  if (executable.ok() || target.executor == nullptr) return executable;
  return target.executor->BlameMemory(executable.status());
}

absl::StatusOr<std::vector<Plan>> ListPlans(const Target& target,
                                            const Graph& graph,
                                            const CompileOptions& options,
                                            std::vector<std::string>* ops) {
  const CancellationScope scope(options.cancelled);
  ASSIGN_OR_RETURN(const Matched matched,
                   RewriteAndMatch(target, graph, options));
  ASSIGN_OR_RETURN(const Match* const main, MainMatch(matched));
  std::vector<Plan> plans;
  if (main == nullptr) return plans;
  if (ops != nullptr) *ops = main->offer->piece.OpNames();
  for (const Candidate& candidate : main->offer->candidates) {
    plans.push_back(candidate.plan);
  }
  return plans;
}

absl::StatusOr<std::vector<PlanFamily>> ListPlanFamilies(
    const Target& target, const Graph& graph, const CompileOptions& options) {
  const CancellationScope scope(options.cancelled);
  ASSIGN_OR_RETURN(const Matched matched,
                   RewriteAndMatch(target, graph, options));
  ASSIGN_OR_RETURN(const Match* const main, MainMatch(matched));
  std::vector<PlanFamily> all;
  if (main == nullptr) return all;
  for (const Engine* engine : target.AllowedEngines(options)) {
    auto families = engine->Families(main->offer->piece, options);
    if (IsDecline(families.status())) continue;
    RETURN_IF_ERROR(families.status());
    for (PlanFamily& family : *families) {
      Complete(family.plan, *engine);
      if (!Bars(options, family.plan)) all.push_back(std::move(family));
    }
  }
  return all;
}

}  // namespace sednn
