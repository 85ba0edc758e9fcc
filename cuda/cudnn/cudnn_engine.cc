#include "cuda/cudnn/cudnn_engine.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "cuda/cudnn/context.h"
#include "cuda/cudnn/errata.h"
#include "cuda/cudnn/forms.h"
#include "cuda/cudnn/lowering.h"
#include "cuda/cudnn/plans.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

using namespace cudnn;

constexpr double kFallbackSlowdown = 10;

// The fusion engine does these as well, and compiles them ten times as fast.
bool IsElementwise(const Piece& piece) {
  const Op& op = piece.Head().op;
  return op.kind() == OpKind::kPointwise ||
         (op.As<BatchNormApplyOp>() && piece.Work().size() == 1);
}

// Its kernels for several queries multiply padding by 0, which keeps a NaN.
bool ReadsPadding(const Piece& piece) {
  const auto* op = piece.Head().op.As<AttentionOp>();
  return op != nullptr && (op->has_lengths() || op->is_paged()) &&
         (op->backward || op->sizes.queries > 1);
}

class CudnnStep final : public Step {
 public:
  CudnnStep(std::shared_ptr<Context> context, const OperationGraph& graph,
            bool fenced)
      : context_(std::move(context)),
        fenced_(fenced),
        bindings_(graph.bindings()),
        fingerprint_(graph.Fingerprint()),
        scratch_size_(graph.scratch_size()) {}

  // Compiles, unless `binary` ends in a saved plan of the same lowering.
  absl::Status Build(const ConfigDesc& config, bool generated,
                     std::string_view binary, cudnnHandle_t handle) {
    if (const auto shared = config.Get(kConfigSharedMemory); shared.ok())
      shared_memory_size_ = *shared;
    if (handle == nullptr) return CompileWithoutDevice(config);
    worth_saving_ = generated;
    binary.remove_prefix(std::min(binary.find(fingerprint_), binary.size()));
    const bool loaded = absl::ConsumePrefix(&binary, fingerprint_) &&
                        plan_.Set(kPlanHandle, handle)
                            .SetAll(kPlanJson, binary)
                            .Finalize()
                            .ok();
    if (!loaded) {
      plan_ = PlanDesc().Set(kPlanHandle, handle).Set(kPlanConfig, config);
      RETURN_IF_ERROR(plan_.Finalize());
    }
    ASSIGN_OR_RETURN(workspace_size_, plan_.Get(kPlanWorkspaceSize));
    return absl::OkStatus();
  }

  int64_t workspace_size() const override {
    return scratch_size_ + workspace_size_;
  }

  std::optional<int64_t> shared_memory_size() const override {
    return shared_memory_size_;
  }

  std::string binary() const override {
    if (!worth_saving_) return "";
    const auto json = plan_.GetAll(kPlanJson);
    return json.ok() ? fingerprint_ + std::string(json->begin(), json->end())
                     : "";
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    char* const scratch = static_cast<char*>(workspace);
    std::vector<int64_t> uids;
    std::vector<void*> pointers;
    for (const Binding& binding : bindings_) {
      uids.push_back(binding.uid);
      pointers.push_back(
          binding.source == Binding::kOperand ? operands[binding.value]
          : binding.source == Binding::kScratch
              ? scratch + binding.value
              : static_cast<void*>(const_cast<int64_t*>(&binding.value)));
    }
    const std::scoped_lock lock(mutex_);
    return context_->Execute(stream, plan_,
                             PackDesc()
                                 .SetAll(kPackUids, uids)
                                 .SetAll(kPackPointers, pointers)
                                 .Set(kPackWorkspace, scratch + scratch_size_),
                             fenced_);
  }

 private:
  // A kernel that compiles fails one stage later, when the driver is to load
  // it.
  absl::Status CompileWithoutDevice(const ConfigDesc& config) {
    absl::Status status = plan_.Set(kPlanConfig, config)
                              .Set(kPlanDevice, *context_->description())
                              .Finalize();
    if (!status.ok() && !absl::StrContains(status.message(), "CUDA_DRIVER")) {
      return status;
    }
    ASSIGN_OR_RETURN(workspace_size_, config.Get(kConfigWorkspaceSize));
    return absl::OkStatus();
  }

  std::shared_ptr<Context> context_;
  bool fenced_;
  std::vector<Binding> bindings_;
  std::string fingerprint_;
  int64_t scratch_size_;
  mutable std::mutex mutex_;  // Of `plan_`, at launch.
  PlanDesc plan_;
  int64_t workspace_size_ = 0;
  std::optional<int64_t> shared_memory_size_;
  bool worth_saving_ = false;
};

class CudnnEngine final : public Engine {
 public:
  CudnnEngine(std::shared_ptr<Context> context, const DeviceDescription& device,
              KernelBuilder build)
      : context_(std::move(context)),
        installation_{context_->version(), device.compute_capability},
        memory_size_(device.memory_size),
        build_(std::move(build)) {}

  std::string_view name() const override { return "cudnn"; }
  absl::Span<const Pattern> patterns() const override { return Fusions(); }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    ASSIGN_OR_RETURN(const Form form, FormFor(piece, options));
    OperationGraph lowered(piece, form);
    RETURN_IF_ERROR(Lower(lowered));
    std::vector<Plan> plans;
    absl::Status refusal = Decline("its heuristics offer no plan");
    RETURN_IF_ERROR(
        context_->WithHandle([&](cudnnHandle_t handle) -> absl::Status {
          ASSIGN_OR_RETURN(const GraphDesc graph, lowered.Finish(handle));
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
    ASSIGN_OR_RETURN(const Form form, FormFor(piece, options));
    OperationGraph lowered(piece, form);
    RETURN_IF_ERROR(Lower(lowered));
    std::vector<PlanFamily> families;
    RETURN_IF_ERROR(
        context_->WithHandle([&](cudnnHandle_t handle) -> absl::Status {
          ASSIGN_OR_RETURN(const GraphDesc graph, lowered.Finish(handle));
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
    std::unique_ptr<CudnnStep> step;
    RETURN_IF_ERROR(
        context_->WithHandle([&](cudnnHandle_t handle) -> absl::Status {
          ASSIGN_OR_RETURN(const GraphDesc graph, lowered.Finish(handle));
          const EngineDesc engine = EngineAt(piece, graph, plan.id);
          ASSIGN_OR_RETURN(const ConfigDesc config, Configure(engine, plan));
          ASSIGN_OR_RETURN(const bool generated, IsGenerated(engine));
          step = std::make_unique<CudnnStep>(context_, lowered,
                                             MayReadTooEarly(piece, generated));
          return step->Build(config, generated, binary, handle);
        }));
    return AfterPrologue(lowered, std::move(step), binary);
  }

 private:
  EngineDesc EngineAt(const Piece& piece, const GraphDesc& graph,
                      int64_t id) const {
    EngineDesc engine;
    engine.Set(kEngineGraph, graph).Set(kEngineIndex, id);
    if (piece.sm_count > 0) engine.Set(kEngineSmCount, piece.sm_count);
    if (const DeviceDesc* device = context_->description())
      engine.Set(kEngineDevice, *device);
    return engine;
  }

  absl::StatusOr<Form> FormFor(const Piece& piece,
                               const CompileOptions& options) const {
    if (options.strict_numerics && ReadsPadding(piece))
      return Decline("reads padding, which strict numerics bar");
    // Only the ordered form repeats its bits or gives dbias.
    const Form form = {
        .pads = NeedsPaddingMask(installation_, piece),
        .ordered =
            IsAttentionBackward(piece) && !AttentionOf(piece).is_fp8() &&
            (options.deterministic || AttentionPort(piece, "dbias") != kNone)};
    if (!form.ordered) return form;
    const int64_t bytes = 2 * Product(AttentionOf(piece).sizes.scores());
    const int64_t limit = options.workspace_limit < 0 ? memory_size_ / 8
                                                      : options.workspace_limit;
    if (bytes > limit)
      return Decline("needs %d bytes to keep all scores, above the limit of %d",
                     bytes, limit);
    return form;
  }

  absl::StatusOr<std::unique_ptr<Step>> AfterPrologue(
      const OperationGraph& lowered, std::unique_ptr<Step> plan,
      std::string_view binary) const {
    const Piece& piece = lowered.piece();
    if (piece.Head().op.As<AttentionOp>() == nullptr) return plan;
    ASSIGN_OR_RETURN(const auto source,
                     EmitAttentionPrologue(
                         piece, {lowered.tables(), /*skips_hidden=*/true}));
    std::vector<std::unique_ptr<Step>> steps;
    if (source) {
      ASSIGN_OR_RETURN(steps.emplace_back(), build_(piece, *source, binary));
    }
    steps.push_back(std::move(plan));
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
  KernelBuilder build_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCudnnEngine(
    const DeviceDescription& device, StreamExecutor* executor,
    KernelBuilder build) {
  ASSIGN_OR_RETURN(auto context, Context::Create(device, executor));
  return std::make_unique<CudnnEngine>(std::move(context), device,
                                       std::move(build));
}

}  // namespace sednn::gpu
