#include "cuda/codegen/engines.h"

#include <algorithm>

#include "cuda/codegen/scheme.h"
#include "dnn/graph/rewriter.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr double kPlainSlowdown = 30;

using Schemes = std::vector<std::unique_ptr<const Scheme>>;

template <typename... Each>
Schemes ListOf(Each... schemes) {
  Schemes list;
  (list.push_back(std::move(schemes)), ...);
  return list;
}

absl::StatusOr<Piece> InPrimitives(Piece piece) {
  if (HasOwnKernel(piece)) return piece;
  ASSIGN_OR_RETURN(piece.graph, DecomposeAll(piece.graph));
  return piece;
}

absl::StatusOr<std::vector<Plan>> AllPlans(const Schemes& schemes,
                                           const Piece& piece,
                                           const CompileOptions& options) {
  std::vector<Plan> all;
  absl::Status refusal =
      Decline("leaves %s to other engines", piece.Head().op.name());
  bool has_reason = false;  // A silent refusal replaces only the first one.
  for (const auto& scheme : schemes) {
    const absl::StatusOr<std::vector<Plan>> plans =
        options.deterministic ? scheme->DeterministicPlans(piece)
                              : scheme->Plans(piece);
    if (plans.ok()) {
      all.insert(all.end(), plans->begin(), plans->end());
    } else if (!plans.status().message().empty() || !has_reason) {
      refusal = plans.status();
      has_reason = true;
    }
  }
  if (all.empty()) return refusal;
  return all;
}

absl::StatusOr<std::vector<Plan>> FirstPlainPlan(const Schemes& schemes,
                                                 const Piece& piece,
                                                 const CompileOptions&) {
  const Op& head = piece.Head().op;
  if (head.info().needs_peers) return Decline("does not communicate");
  for (const auto& scheme : schemes) {
    std::optional<Plan> plan = scheme->PlainPlan(piece);
    if (!plan) continue;
    RETURN_IF_ERROR(scheme->Emit(piece, *plan).status());
    plan->fallback = true;
    // Rising with the ops, so that it does not pay to take one from a fast
    // engine.
    plan->slowdown =
        kPlainSlowdown + 2 * static_cast<double>(piece.Work().size());
    return std::vector{*plan};
  }
  return Decline("takes %s step by step", head.name());
}

class GeneratingEngine final : public Engine {
 public:
  using Planner = decltype(&AllPlans);

  GeneratingEngine(std::string_view name, Schemes schemes, Planner planner,
                   KernelBuilder build)
      : name_(name),
        schemes_(std::move(schemes)),
        planner_(planner),
        build_(std::move(build)) {}

  std::string_view name() const override { return name_; }

  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    for (const auto& scheme : schemes_) {
      if (auto wanted = scheme->WantedStrides(query)) return wanted;
    }
    return std::nullopt;
  }

  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    return std::ranges::any_of(schemes_, [&](const auto& scheme) {
      return scheme->Fuses(graph, anchor, place, node);
    });
  }

  bool builds_any_plan_safely() const override { return true; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    ASSIGN_OR_RETURN(const Piece primitives, InPrimitives(piece));
    ASSIGN_OR_RETURN(std::vector<Plan> plans,
                     planner_(schemes_, primitives, options));
    for (Plan& plan : plans)
      plan.notes.insert({"RUNTIME_COMPILATION", "STRICT_NAN_PROP"});
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    const auto scheme = std::ranges::find_if(
        schemes_, [&](const auto& each) { return each->Has(plan); });
    if (scheme == schemes_.end() || piece.Head().op.info().needs_peers)
      return Decline("has no such plan");
    ASSIGN_OR_RETURN(const Piece primitives, InPrimitives(piece));
    ASSIGN_OR_RETURN(const KernelSources sources,
                     (*scheme)->Emit(primitives, plan));
    std::vector<std::unique_ptr<Step>> steps;
    for (const KernelSource& source : sources) {
      ASSIGN_OR_RETURN(steps.emplace_back(),
                       build_(primitives, source, binary));
    }
    return MakeSequence(std::move(steps));
  }

 private:
  std::string_view name_;
  Schemes schemes_;
  Planner planner_;
  KernelBuilder build_;
};

}  // namespace

// Of two plans with equal estimates, the earlier scheme's wins.
std::unique_ptr<Engine> MakeFusionEngine(const DeviceDescription& device,
                                         KernelBuilder build) {
  return std::make_unique<GeneratingEngine>(
      "fusion",
      ListOf(MakeCtcScheme(), MakeSortScheme(), MakeScanScheme(),
             MakeUpdateScheme(), MakeTileScheme(), MakeStagedRowScheme(device),
             MakeRowScheme(), MakeLaneByLaneScheme(), MakeLoopScheme(),
             MakeSplitRowScheme()),
      AllPlans, std::move(build));
}

std::unique_ptr<Engine> MakeHopperEngine(const DeviceDescription& device,
                                         KernelBuilder build) {
  return std::make_unique<GeneratingEngine>(
      "hopper",
      ListOf(MakeHopperAttentionScheme(device),
             MakeHopperProductScheme(device)),
      AllPlans, std::move(build));
}

std::unique_ptr<Engine> MakeDirectEngine(const DeviceDescription& device,
                                         KernelBuilder build) {
  return std::make_unique<GeneratingEngine>(
      "direct",
      ListOf(MakeSkinnyProductScheme(device), MakeDepthwiseScheme(device),
             MakeSmallGroupsScheme(device)),
      AllPlans, std::move(build));
}

std::unique_ptr<Engine> MakePlainEngine(KernelBuilder build) {
  return std::make_unique<GeneratingEngine>(
      "kernel",
      ListOf(MakeCtcScheme(), MakeSortScheme(), MakeScanScheme(),
             MakePlainAttentionScheme(), MakePlainProductScheme(),
             MakeUpdateScheme(), MakeRowScheme(), MakeLoopScheme()),
      FirstPlainPlan, std::move(build));
}

}  // namespace sednn::gpu
