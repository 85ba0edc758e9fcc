#include "hlo/planner.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "dnn/compiler/program/program.h"
#include "dnn/compiler/rewrites/attention/recognize.h"
#include "hlo/gain.h"
#include "hlo/plain_norms.h"
#include "hlo/region_graph.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// Each costs a compilation, though the tuning cache serves most of its pieces.
constexpr int kMostRetries = 2;

// Whether the graph still computes one of the scores.
bool Stores(const Graph& graph, const Scores& scores) {
  std::set<std::string_view> names;
  for (const Instruction* x : scores.members) {
    if (x->Is("exponential") || x->Is("dot")) names.insert(x->proto->name());
  }
  return std::ranges::any_of(graph.values(), [&](const ValueInfo& value) {
    return names.contains(value.name);
  });
}

}  // namespace

bool Planner::Propose(Dataflow& flow, bool updates_in_place,
                      std::vector<Candidate>& candidates) const {
  const std::vector<Scores> all_scores = FindScores(flow);
  Instructions refused;
  const auto refuse = [&](const Scores& scores) {
    std::ranges::copy(scores.members, std::back_inserter(refused));
  };
  for (const Scores& scores : all_scores) {
    if (scores.escapes) refuse(scores);
  }
  if (!refused.empty()) {
    flow.Leave(refused,
               "the program keeps this attention's scores, as a scan without "
               "remat does");
    return false;
  }

  if (!options_.take_all) refused = FindPlainNorms(flow, all_scores);
  if (!refused.empty()) {
    flow.Leave(refused,
               "it is part of a norm or a softmax that XLA fuses better");
    return false;
  }

  candidates.clear();
  const PortStrides strides = ChooseImageLayouts(flow);
  for (Region& region :
       Partition(flow, all_scores, {updates_in_place, options_.take_all})) {
    RegionReport report = {flow.computation().proto->name(),
                           static_cast<int>(region.body.size())};
    absl::StatusOr<Graph> graph = GraphOf(flow, region, strides);
    if (graph.ok()) {
      report.graph = *graph;
      graph = RecognizeAttention(report.graph, {});
    }
    if (!graph.ok()) {
      report.why_left = graph.status().message();
    } else {
      if (!options_.take_all) report.why_left = WhyNoGain(*graph);
      for (const Scores& scores : all_scores) {
        if (Stores(*graph, scores)) refuse(scores);
      }
    }
    candidates.push_back({std::move(region), std::move(report)});
  }
  if (refused.empty()) return true;
  flow.Leave(refused, "sednn cannot fuse this form of attention");
  return false;
}

absl::StatusOr<Executable> Planner::Compile(const Dataflow& flow,
                                            const Candidate& candidate) {
  CompileOptions options = options_.compile;
  // Many compilations may each end before they ask.
  if (options.cancelled && options.cancelled())
    return absl::CancelledError("the pass was cancelled");
  for (const Instruction* x : candidate.region.body)
    options.allow_tf32 &= !flow.translation(x)->bars_tf32;
  const Graph& graph = candidate.report.graph;
  const auto [known, fresh] =
      compiled_.try_emplace({graph.Fingerprint(), options.allow_tf32});
  if (fresh) known->second = dnn_.Compile(graph, options);
  return known->second;
}

absl::StatusOr<bool> Planner::CompileAll(Dataflow& flow, bool may_change,
                                         std::vector<Candidate>& candidates) {
  Instructions refused;
  for (Candidate& candidate : candidates) {
    RegionReport& report = candidate.report;
    if (!report.why_left.empty()) continue;
    const absl::StatusOr<Executable> executable = Compile(flow, candidate);
    if (absl::IsCancelled(executable.status())) return executable.status();
    if (!executable.ok()) {
      report.why_left =
          absl::StrCat("it did not compile: ", executable.status().message());
      continue;
    }
    // Positions, since an equal region may have given the values their names.
    const Graph& compiled = executable->graph();
    std::set<std::string_view> slow;
    for (const PieceReport& piece : executable->pieces()) {
      if (!piece.plan.fallback || options_.take_all) continue;
      report.why_left = absl::StrCat("sednn has only a slow kernel for its ",
                                     absl::StrJoin(piece.ops, "+"));
      for (ValueId id = 0; id < std::ssize(compiled.values()); ++id) {
        if (compiled.value(id).name == piece.name &&
            id < std::ssize(report.graph.values())) {
          slow.insert(report.graph.value(id).name);
        }
      }
    }
    for (const Instruction* x : candidate.region.body) {
      if (slow.contains(x->proto->name())) refused.push_back(x);
    }
    if (report.why_left.empty()) report.executable = *executable;
  }
  if (refused.empty() || !may_change) return true;
  flow.Leave(refused, "sednn has only a slow kernel for it");
  return false;
}

absl::StatusOr<std::vector<Call>> Planner::Plan(
    Dataflow& flow, bool updates_in_place, std::vector<RegionReport>& reports) {
  std::vector<Candidate> candidates;
  for (int retries = 0;; ++retries) {
    // Each round leaves at least one more instruction to XLA, so this ends.
    while (!Propose(flow, updates_in_place, candidates)) continue;
    ASSIGN_OR_RETURN(const bool settled,
                     CompileAll(flow, retries < kMostRetries, candidates));
    if (settled) break;
  }
  std::vector<Call> calls;
  for (auto& [region, report] : candidates) {
    if (const auto& executable = report.executable) {
      // XLA may align the buffer less than a workspace must be.
      const int64_t size = executable->workspace_size();
      calls.push_back({std::move(region), report.graph, executable->Serialize(),
                       size == 0 ? 0 : size + kWorkspaceAlignment});
    }
    reports.push_back(std::move(report));
  }
  return calls;
}

}  // namespace sednn::hlo
