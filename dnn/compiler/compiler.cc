#include "dnn/compiler/compiler.h"

#include <algorithm>
#include <bit>
#include <set>

#include "dnn/compiler/batches.h"
#include "dnn/compiler/cover.h"
#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/compiler/schedule.h"
#include "dnn/compiler/simplify.h"
#include "dnn/compiler/specializer.h"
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
  std::vector<Outline::Round> rounds;
  bool follows_precedent = false;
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

absl::StatusOr<Graph> DecomposeNodes(const Graph& graph,
                                     const std::vector<NodeId>& ids) {
  const std::set<NodeId> chosen(ids.begin(), ids.end());
  return Decompose(graph, [&](NodeId id) { return chosen.contains(id); });
}

// Replaces the composites among `stuck` by their decompositions, and notes why.
absl::StatusOr<Graph> DecomposeStuck(const std::vector<Match>& stuck,
                                     Matched& matched) {
  const Layout& layout = matched.layout;
  std::vector<NodeId>& composites = matched.rounds.back().decomposed;
  for (const Match& match : stuck) {
    const Op& op = layout.graph.nodes()[match.region.back()].op;
    if (!op.is_composite()) return NothingRuns(layout, match);
    composites.push_back(match.region.back());
    matched.notes.insert(absl::StrCat(op.name(), " runs as its decomposition",
                                      Reasons(match.offer->declined)));
  }
  return DecomposeNodes(layout.graph, composites);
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

absl::StatusOr<Layout> LayOut(const Target& target, Graph graph,
                              const CompileOptions& options) {
  ASSIGN_OR_RETURN(graph, Simplify(graph));
  for (const auto& rewrite : target.last_rewrites) {
    ASSIGN_OR_RETURN(graph, rewrite(graph));
  }
  ASSIGN_OR_RETURN(Layout layout,
                   AssignLayouts(graph, options.alignment,
                                 WishesOf(target.AllowedEngines(options))));
  for (const Engine* engine : target.AllowedEngines(options))
    KeepWeightsNarrow(layout, *engine);
  return layout;
}

// Matches `matched.layout`. A composite that no engine takes is decomposed, and
// matching starts over.
absl::Status MatchEveryNode(const Target& target, const CompileOptions& options,
                            const Shortcuts& shortcuts, Matched& matched) {
  while (true) {
    matched.rounds.push_back({StructureOf(matched.layout)});
    ASSIGN_OR_RETURN(matched.matches,
                     MatchEngines(target, matched.layout, options, shortcuts));
    if (matched.matches.unclaimed.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Graph simpler,
                     DecomposeStuck(matched.matches.unclaimed, matched));
    ASSIGN_OR_RETURN(matched.layout, LayOut(target, simpler, options));
  }
}

// Repeats the choices of `precedent`, or declines. `structure` is the layout's.
absl::StatusOr<Matched> Follow(const Target& target, const Program& precedent,
                               const Layout& layout, std::string structure,
                               const CompileOptions& options,
                               const Shortcuts& shortcuts) {
  const Outline& outline = precedent.outline;
  Matched matched = {.rounds = outline.rounds, .follows_precedent = true};
  const Layout* latest = &layout;
  for (const Outline::Round& round : outline.rounds) {
    if (round.structure != structure) break;
    if (&round != &outline.rounds.back()) {
      ASSIGN_OR_RETURN(const Graph simpler,
                       DecomposeNodes(latest->graph, round.decomposed));
      ASSIGN_OR_RETURN(matched.layout, LayOut(target, simpler, options));
      latest = &matched.layout;
      structure = StructureOf(*latest);
      continue;
    }
    std::vector<RegionChoice> choices;
    choices.reserve(outline.regions.size());
    for (size_t i = 0; i < outline.regions.size(); ++i) {
      choices.push_back(
          {outline.regions[i], precedent.instructions[i].built->plan});
    }
    ASSIGN_OR_RETURN(matched.matches, MatchChoices(target, *latest, options,
                                                   shortcuts, choices));
    if (latest == &layout) matched.layout = layout;
    matched.notes.insert(precedent.notes.begin(), precedent.notes.end());
    return matched;
  }
  return Decline("the graph has another structure at these sizes");
}

absl::StatusOr<Layout> RewriteAndLayOut(const Target& target, Graph graph,
                                        const CompileOptions& options) {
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
  return LayOut(target, std::move(graph), options);
}

absl::StatusOr<Matched> RewriteAndMatch(const Target& target,
                                        const Graph& graph,
                                        const CompileOptions& options) {
  Matched matched;
  ASSIGN_OR_RETURN(matched.layout, RewriteAndLayOut(target, graph, options));
  RETURN_IF_ERROR(MatchEveryNode(target, options, {}, matched));
  return matched;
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

// Matches whose chosen plans are built.
struct Covered {
  Matched matched;
  std::vector<const Match*> cover;
};

absl::StatusOr<Covered> Search(const Target& target, Layout layout,
                               const CompileOptions& options, Tuner& tuner) {
  const Shortcuts shortcuts = options.plan ? Shortcuts() : tuner.shortcuts();
  Matched matched = {std::move(layout)};
  while (true) {
    RETURN_IF_ERROR(MatchEveryNode(target, options, shortcuts, matched));
    RETURN_IF_ERROR(options.plan ? Impose(*options.plan, matched, tuner)
                                 : tuner.Rank(matched.layout, matched.matches));
    absl::StatusOr<std::vector<const Match*>> cover =
        BuildCover(matched, tuner);
    if (cover.ok()) return Covered{std::move(matched), *std::move(cover)};
    const std::vector<Match> failed = FailedComposites(matched);
    if (!IsDecline(cover.status()) || failed.empty()) return cover.status();
    ASSIGN_OR_RETURN(const Graph simpler, DecomposeStuck(failed, matched));
    ASSIGN_OR_RETURN(matched.layout, LayOut(target, simpler, options));
  }
}

absl::StatusOr<Covered> FollowOrSearch(const Target& target, Layout layout,
                                       const CompileOptions& options,
                                       const Precedence& precedence,
                                       Tuner& tuner) {
  const std::string structure =
      precedence.programs.empty() ? "" : StructureOf(layout);
  for (const auto& precedent : precedence.programs) {
    const auto follow = [&]() -> absl::StatusOr<Covered> {
      ASSIGN_OR_RETURN(Matched matched,
                       Follow(target, *precedent, layout, structure, options,
                              tuner.shortcuts()));
      ASSIGN_OR_RETURN(auto cover, BuildCover(matched, tuner));
      return Covered{std::move(matched), std::move(cover)};
    };
    absl::StatusOr<Covered> covered = follow();
    if (!IsDecline(covered.status())) return covered;
  }
  return Search(target, std::move(layout), options, tuner);
}

absl::StatusOr<Executable> CompileOnActiveDevice(const Target& target,
                                                 const Graph& graph,
                                                 const CompileOptions& options,
                                                 const Precedence& precedence) {
  CompileOptions tuner_options = options;
  // Cached timings could change the cover, and so what a plan refers to.
  if (options.plan) tuner_options.cache_directory = "";
  Tuner tuner(target, tuner_options);
  ASSIGN_OR_RETURN(
      Layout layout,
      RewriteAndLayOut(target, graph.WithWeightsAsInputs(precedence.unfolded),
                       options));
  ASSIGN_OR_RETURN(Covered covered, FollowOrSearch(target, std::move(layout),
                                                   options, precedence, tuner));
  auto& [matched, cover] = covered;
  RETURN_IF_ERROR(tuner.BuildBatched(GatherBatches(matched.layout, cover)));
  Program program = StartProgram(target, graph, options);
  Schedule(matched.layout, matched.matches, cover, program);
  RETURN_IF_ERROR(CheckCancelled());  // Then the program is unfinished.
  program.notes.assign(matched.notes.begin(), matched.notes.end());
  if (!graph.sizing().empty()) {
    program.outline.rounds = std::move(matched.rounds);
    for (const Match* match : cover)
      program.outline.regions.push_back(match->region);
    program.follows_precedent = matched.follows_precedent;
  }
  program.candidates_timed = tuner.candidates_timed();
  program.cache_hits = tuner.cache_hits();
  tuner.TrimCache();
  return Executable(std::make_shared<Program>(std::move(program)));
}

}  // namespace

absl::StatusOr<Executable> CompileLike(const Target& target, const Graph& graph,
                                       const CompileOptions& options,
                                       const Precedence& precedence) {
  const CancellationScope scope(options.cancelled);
  const auto active = target.Activate();
  absl::StatusOr<Executable> executable =
      CompileOnActiveDevice(target, graph, options, precedence);
  if (executable.ok() || target.executor == nullptr) return executable;
  return target.executor->BlameMemory(executable.status());
}

absl::StatusOr<Executable> Compile(const Target& target, const Graph& graph,
                                   const CompileOptions& options) {
  if (!graph.has_named_sizes()) return CompileLike(target, graph, options, {});
  CompileOptions sized = options;
  sized.dynamic_shapes = sized.avoid_recompiling = true;
  ASSIGN_OR_RETURN(
      Executable example,
      CompileLike(target, graph, sized, {WeightsOfSizedWork(graph)}));
  return Specializer::Attach(target, std::move(example), options);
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
