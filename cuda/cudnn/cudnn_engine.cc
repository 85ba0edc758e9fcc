#include "cuda/cudnn/cudnn_engine.h"

#include <algorithm>

#include "cuda/cudnn/attention_rewrite.h"
#include "cuda/cudnn/backend/context.h"
#include "cuda/cudnn/backend/graph_step.h"
#include "cuda/cudnn/backend/plans.h"
#include "cuda/cudnn/errata.h"
#include "cuda/cudnn/forms.h"
#include "cuda/cudnn/lower/lowering.h"
#include "cuda/runtime/launch.h"
#include "dnn/compiler/rewrites.h"
#include "support/hash.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

using namespace cudnn;

constexpr double kFallbackSlowdown = 10;
constexpr size_t kKernelCaches = 256;

// The fusion engine does these as well, and compiles them ten times as fast.
bool IsElementwise(const Piece& piece) {
  const Op& op = piece.Head().op;
  return op.kind() == OpKind::kPointwise ||
         (op.As<BatchNormApplyOp>() && piece.Work().size() == 1);
}

class CudnnEngine final : public Engine {
 public:
  CudnnEngine(std::shared_ptr<Context> context, const DeviceDescription& device,
              KernelBuilder build)
      : context_(std::move(context)),
        installation_(context_->installation()),
        memory_size_(device.memory_size),
        has_wgmma_(HasWgmma(device)),
        build_(std::move(build)) {}

  std::string_view name() const override { return "cudnn"; }
  absl::Span<const Pattern> patterns() const override { return Fusions(); }
  bool follows_heuristics() const override { return true; }

  std::vector<Rewrite> rewrites() const override {
    std::vector<Rewrite> wanted = {
        [this](const Graph& graph, const CompileOptions& options) {
          return RewriteAttention(graph, options, has_wgmma_);
        }};
    if (installation_.compute_capability >= 100)
      wanted.emplace_back(TileScales);
    return wanted;
  }

  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    const std::optional<Dims> of_bias = StridesOfBias(query);
    return of_bias ? of_bias : StridesForOneTallProduct(query);
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    std::vector<Plan> plans;
    absl::Status refusal = Decline("its heuristics offer no plan");
    RETURN_IF_ERROR(WithGraph(
        piece, options,
        [&](const OperationGraph& lowered,
            const GraphDesc& graph) -> absl::Status {
          bool have_better = false;
          for (const Heuristic list : options.heuristics) {
            constexpr cudnnBackendHeurMode_t kModes[] = {
                CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK};
            const size_t first = plans.size();
            RETURN_IF_ERROR(Ask(graph, kModes[static_cast<int>(list)], lowered,
                                plans, refusal));
            // Some graphs, or some options, leave only the fallback list.
            const bool fallback = IsElementwise(piece) ||
                                  (have_better && list == Heuristic::kFallback);
            for (Plan& plan : absl::MakeSpan(plans).subspan(first)) {
              have_better |= options.allow_tf32 || !plan.tf32;
              plan.fallback = fallback;
              // One guess for a whole list keeps it in cuDNN's order.
              plan.slowdown = fallback ? kFallbackSlowdown : plans[0].slowdown;
            }
          }
          return absl::OkStatus();
        }));
    if (plans.empty()) return refusal;
    return plans;
  }

  absl::StatusOr<std::vector<PlanFamily>> Families(
      const Piece& piece, const CompileOptions& options) const override {
    std::vector<PlanFamily> families;
    RETURN_IF_ERROR(WithGraph(
        piece, options,
        [&](const OperationGraph& lowered,
            const GraphDesc& graph) -> absl::Status {
          ASSIGN_OR_RETURN(const int64_t count, graph.Get(kGraphEngineCount));
          for (int64_t id = 0; id < count; ++id) {
            absl::StatusOr<PlanFamily> family =
                FamilyOf(EngineAt(piece, graph, id), lowered);
            if (!IsDecline(family.status())) RETURN_IF_ERROR(family.status());
            if (family.ok() &&
                CheckErrata(installation_, piece, family->plan).ok())
              families.push_back(*std::move(family));
          }
          return absl::OkStatus();
        }));
    return families;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    const bool ordered = plan.knobs.contains(kOrderedKnob);
    if (ordered &&
        (!IsAttentionBackward(piece) || plan.knobs.at(kOrderedKnob) != 1))
      return Decline("has no such plan");
    if (!ordered && plan.deterministic && IsAttentionBackward(piece))
      return Decline("is deterministic only with knob %d", kOrderedKnob);
    OperationGraph lowered(piece,
                           {NeedsPaddingMask(installation_, piece), ordered});
    RETURN_IF_ERROR(Lower(lowered));
    RETURN_IF_ERROR(CheckErrata(installation_, piece, plan));
    std::unique_ptr<GraphStep> step;
    const auto build = [&](bool dynamic_shapes) {
      return context_->WithHandle(
          [&](cudnnHandle_t handle) -> absl::Status {
            ASSIGN_OR_RETURN(const GraphDesc graph,
                             lowered.Finish(handle, dynamic_shapes));
            const EngineDesc engine = EngineAt(piece, graph, plan.id);
            ASSIGN_OR_RETURN(const ConfigDesc config, Configure(engine, plan));
            ASSIGN_OR_RETURN(const bool generated, IsGenerated(engine));
            if (dynamic_shapes && !generated)
              return Decline("compiles nothing");
            // A caller's own plan may come without its notes.
            ASSIGN_OR_RETURN(const Plan noted, PlanOf(config, lowered));
            RETURN_IF_ERROR(CheckErrata(installation_, piece, noted));
            if (NeedsNanRepair(installation_, piece, noted) &&
                lowered.guards().empty())
              AddNanRepair(lowered);
            step = std::make_unique<GraphStep>(
                context_, lowered, MayReadTooEarly(piece, generated));
            const auto shared = dynamic_shapes
                                    ? KernelsFor(lowered, graph, plan, binary)
                                    : nullptr;
            return step->Build(config, generated, binary, handle, shared.get());
          },
          /*compiles=*/binary.empty() &&
              plan.notes.contains("RUNTIME_COMPILATION"));
    };
    if (!piece.dynamic_shapes || !MayShareKernels(piece) || !build(true).ok())
      RETURN_IF_ERROR(build(false));
    return WithOwnKernels(lowered, std::move(step), binary);
  }

 private:
  absl::Status WithGraph(
      const Piece& piece, const CompileOptions& options,
      absl::FunctionRef<absl::Status(const OperationGraph&, const GraphDesc&)>
          use) const {
    RETURN_IF_ERROR(CheckMayAsk(installation_, piece));
    ASSIGN_OR_RETURN(const Form form, FormFor(piece, options));
    OperationGraph lowered(piece, form);
    RETURN_IF_ERROR(Lower(lowered));
    if (!lowered.guards().empty() && lowered.scratch_size() > LimitOf(options))
      return Decline(
          "needs %d bytes for copies without padding, above the limit of %d",
          lowered.scratch_size(), LimitOf(options));
    return context_->WithHandle([&](cudnnHandle_t handle) -> absl::Status {
      ASSIGN_OR_RETURN(const GraphDesc graph, lowered.Finish(handle));
      return use(lowered, graph);
    });
  }

  // A new cache starts with what `binary` has saved. Null if cuDNN makes none.
  std::shared_ptr<SharedKernels> KernelsFor(const OperationGraph& lowered,
                                            const GraphDesc& graph,
                                            const Plan& plan,
                                            std::string_view binary) const {
    const std::string hash = StableHash(absl::StrCat(
        lowered.Topology(), plan.Name(), lowered.piece().sm_count));
    if (auto known = kernels_.Find(hash)) return *known;
    auto fresh = std::make_shared<SharedKernels>();
    fresh->hash = hash;
    if (const std::string_view saved = FindEnclosed(binary, hash);
        !saved.empty())
      fresh->cache.SetAll(kKernelCacheJson, saved);
    if (!fresh->cache.Set(kKernelCacheGraph, graph).Finalize().ok())
      return nullptr;
    kernels_.Insert(hash, fresh);
    return kernels_.Find(hash).value_or(fresh);
  }

  EngineDesc EngineAt(const Piece& piece, const GraphDesc& graph,
                      int64_t id) const {
    EngineDesc engine;
    engine.Set(kEngineGraph, graph).Set(kEngineIndex, id);
    if (piece.sm_count > 0) engine.Set(kEngineSmCount, piece.sm_count);
    if (const DeviceDesc* device = context_->description())
      engine.Set(kEngineDevice, *device);
    return engine;
  }

  int64_t LimitOf(const CompileOptions& options) const {
    return options.workspace_limit < 0 ? memory_size_ / 8
                                       : options.workspace_limit;
  }

  absl::StatusOr<Form> FormFor(const Piece& piece,
                               const CompileOptions& options) const {
    // Only the ordered form of the backward is deterministic, or gives dbias.
    const Form form = {
        .pads = NeedsPaddingMask(installation_, piece),
        .ordered =
            IsAttentionBackward(piece) && !AttentionOf(piece).is_fp8() &&
            (options.deterministic || AttentionPort(piece, "dbias") != kNone)};
    if (!form.ordered) return form;
    const int64_t bytes = 2 * Product(AttentionOf(piece).sizes.scores());
    if (const int64_t limit = LimitOf(options); bytes > limit)
      return Decline("needs %d bytes to keep all scores, above the limit of %d",
                     bytes, limit);
    return form;
  }

  absl::StatusOr<std::unique_ptr<Step>> WithOwnKernels(
      const OperationGraph& lowered, std::unique_ptr<Step> plan,
      std::string_view binary) const {
    const Piece& piece = lowered.piece();
    std::vector<std::unique_ptr<Step>> steps;
    if (piece.Head().op.As<AttentionOp>() != nullptr) {
      ASSIGN_OR_RETURN(const auto source,
                       EmitAttentionPrologue(
                           piece, {lowered.tables(), /*skips_hidden=*/true}));
      if (source) {
        ASSIGN_OR_RETURN(steps.emplace_back(), build_(piece, *source, binary));
      }
    }
    const auto add_guards = [&](bool following) -> absl::Status {
      for (const Guard& guard : lowered.guards()) {
        if (guard.follows != following) continue;
        ASSIGN_OR_RETURN(
            steps.emplace_back(),
            MakeKernelStep(context_->executor(), LinkedCode{guard.kernel},
                           {guard.dimensions, guard.arguments}));
      }
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(add_guards(/*following=*/false));
    steps.push_back(std::move(plan));
    RETURN_IF_ERROR(add_guards(/*following=*/true));
    return MakeSequence(std::move(steps));
  }

  // Adds the new plans of one heuristic. `refusal` gets the reason for any that
  // is left out.
  absl::Status Ask(const GraphDesc& graph, cudnnBackendHeurMode_t mode,
                   const OperationGraph& lowered, std::vector<Plan>& plans,
                   absl::Status& refusal) const {
    const HeuristicDesc heuristic;
    heuristic.Set(kHeuristicGraph, graph).Set(kHeuristicMode, mode);
    if (const int count = lowered.piece().sm_count)
      heuristic.Set(kHeuristicSmCount, count);
    if (const DeviceDesc* device = context_->description()) {
      heuristic.Set(kHeuristicDevice, *device);
    }
    heuristic.Finalize().IgnoreError();  // `GetAll` returns that error.
    const auto configs = heuristic.GetAll(kHeuristicResults);
    if (IsDecline(configs.status())) return absl::OkStatus();
    RETURN_IF_ERROR(configs.status());
    for (const ConfigDesc& config : *configs) {
      const absl::StatusOr<Plan> plan = PlanOf(config, lowered);
      const absl::Status usable =
          plan.ok() ? CheckErrata(installation_, lowered.piece(), *plan)
                    : plan.status();
      if (IsDecline(usable)) {
        refusal = usable;
        continue;
      }
      RETURN_IF_ERROR(usable);
      if (std::ranges::count(plans, *plan) == 0) plans.push_back(*plan);
    }
    return absl::OkStatus();
  }

  std::shared_ptr<Context> context_;
  Installation installation_;
  int64_t memory_size_;
  bool has_wgmma_;
  KernelBuilder build_;
  mutable LruCache<std::shared_ptr<SharedKernels>> kernels_{kKernelCaches};
};

}  // namespace

std::unique_ptr<Engine> MakeCudnnEngine(std::shared_ptr<Context> context,
                                        const DeviceDescription& device,
                                        KernelBuilder build) {
  return std::make_unique<CudnnEngine>(std::move(context), device,
                                       std::move(build));
}

}  // namespace sednn::gpu
