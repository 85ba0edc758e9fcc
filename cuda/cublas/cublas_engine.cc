#include "cuda/cublas/cublas_engine.h"

#include <algorithm>

#include "cuda/cublas/lt_problem.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// A plan's id is cuBLASLt's algorithm, and its knobs are that algorithm's
// attributes that are not 0, by their own numbers. One more says "TF32".
constexpr int64_t kTf32Knob = 100;
constexpr std::pair<cublasLtMatmulAlgoConfigAttributes_t, size_t> kKnobSizes[] =
    {
        {CUBLASLT_ALGO_CONFIG_ID, 4},
        {CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
        {CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
        {CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
        {CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
        {CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
        {CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
        {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
        {CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2},
};
constexpr int kMaxAlgorithms = 32;
constexpr uint64_t kMaxWorkspace = 32 << 20;  // Advised for Hopper.

// cuBLASLt's handle is thread-safe.
struct Context {
  ~Context() {
    if (handle != nullptr) api->cublasLtDestroy(handle);
  }

  const CublasApi* api = nullptr;
  StreamExecutor* executor = nullptr;
  cublasLtHandle_t handle = nullptr;
};

struct Algorithm {
  Plan plan;
  cublasLtMatmulHeuristicResult_t result;
};

// cuBLASLt does not say what its ReLU makes of a NaN, and some algorithms drop
// it. That of Hopper's 16-bit products keeps it, as conformance cases show.
bool KeepsNan(const Piece& piece, const Plan& plan) {
  constexpr int64_t kHopperAlgorithm = 66;
  return std::ranges::count(piece.OpNames(), "relu") == 0 ||
         (plan.id == kHopperAlgorithm &&
          BitWidth(piece.graph.inputs()[0].type.dtype) == 16);
}

class CublasStep final : public Step {
 public:
  CublasStep(std::shared_ptr<const Context> context, const LtProblem& problem,
             const cublasLtMatmulHeuristicResult_t& algorithm)
      : context_(std::move(context)),
        problem_(problem),
        algorithm_(algorithm) {}

  int64_t workspace_size() const override {
    return static_cast<int64_t>(algorithm_.workspaceSize);
  }

  std::optional<int64_t> shared_memory_size() const override {
    return std::nullopt;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    static constexpr float kFloats[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    const auto number = [&](int value) -> const void* {
      if (problem_.dtype == kF64) return &kDoubles[value];
      return &kFloats[value];
    };
    const CublasApi& api = *context_->api;
    const ScopedDevice active(*context_->executor);
    LtProblem p = problem_;
    if (p.operands.bias != kNone) {
      RETURN_IF_ERROR(ToStatus(
          api, api.cublasLtMatmulDescSetAttribute(
                   &p.matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                   static_cast<const void*>(&operands[p.operands.bias]),
                   sizeof(void*))));
    }
    const bool residual = p.operands.residual != kNone;
    void* const d = operands[p.operands.d];
    return ToStatus(
        api, api.cublasLtMatmul(
                 context_->handle, &p.matmul, number(1), operands[p.operands.a],
                 &p.a, operands[p.operands.b], &p.b, number(residual),
                 residual ? operands[p.operands.residual] : d, &p.c, d, &p.d,
                 &algorithm_.algo, workspace_size() > 0 ? workspace : nullptr,
                 algorithm_.workspaceSize, NativeHandle(stream)));
  }

 private:
  std::shared_ptr<const Context> context_;
  LtProblem problem_;
  cublasLtMatmulHeuristicResult_t algorithm_;
};

class CublasEngine final : public Engine {
 public:
  explicit CublasEngine(std::shared_ptr<const Context> context)
      : context_(std::move(context)), api_(*context_->api) {}

  std::string_view name() const override { return "cublas"; }

  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    if (auto padded = StridesForAlignedProduct(query)) return padded;
    return StridesForOneTallProduct(query);
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    const bool tf32 =
        options.allow_tf32 && piece.graph.outputs()[0].type.dtype == kF32;
    ASSIGN_OR_RETURN(LtProblem problem, LtProblem::Of(api_, piece, tf32));
    ASSIGN_OR_RETURN(const auto algorithms, Algorithms(piece, problem, tf32));
    std::vector<Plan> plans;
    for (const Algorithm& algorithm : algorithms) {
      if (std::ranges::count(plans, algorithm.plan) == 0) {
        Plan& plan = plans.emplace_back(algorithm.plan);
        plan.notes = {"CUBLASLT_DEPENDENCY"};
        if (piece.graph.inputs()[0].type.dtype != kF32)
          plan.notes.emplace("TENSOR_CORE");
      }
    }
    return plans;
  }

  // Finds the plan among the heuristic's answers again, which keeps whatever
  // else cuBLASLt stores in an algorithm.
  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    const bool tf32 = plan.knobs.contains(kTf32Knob);
    ASSIGN_OR_RETURN(LtProblem problem, LtProblem::Of(api_, piece, tf32));
    ASSIGN_OR_RETURN(const auto algorithms, Algorithms(piece, problem, tf32));
    const auto found = std::ranges::find(algorithms, plan, &Algorithm::plan);
    if (found == algorithms.end()) return Decline("has no such plan");
    return std::make_unique<CublasStep>(context_, problem, found->result);
  }

 private:
  absl::StatusOr<cublasLtMatmulPreferenceOpaque_t> Preference() const {
    cublasLtMatmulPreferenceOpaque_t preference;
    absl::Status status =
        ToStatus(api_, api_.cublasLtMatmulPreferenceInit_internal(
                           &preference, sizeof(preference)));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
      status.Update(
          ToStatus(api_, api_.cublasLtMatmulPreferenceSetAttribute(
                             &preference, key, &value, sizeof(value))));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
    // The other ways to sum a split product round each part to the output type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto key : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                           CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                           CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                           CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(key, uint32_t{kFullAlignment});
    }
    RETURN_IF_ERROR(status);
    return preference;
  }

  absl::StatusOr<Plan> PlanOf(const cublasLtMatmulAlgo_t& algo,
                              bool tf32) const {
    Plan plan = {.engine = std::string(name()), .tf32 = tf32};
    if (tf32) plan.knobs[kTf32Knob] = 1;
    for (const auto& [attribute, size] : kKnobSizes) {
      int32_t value = 0;
      RETURN_IF_ERROR(
          ToStatus(api_, api_.cublasLtMatmulAlgoConfigGetAttribute(
                             &algo, attribute, &value, size, nullptr)));
      if (attribute == CUBLASLT_ALGO_CONFIG_ID) {
        plan.id = value;
      } else if (value != 0) {
        plan.knobs[attribute] = value;
      }
    }
    return plan;
  }

  absl::StatusOr<std::vector<Algorithm>> Algorithms(const Piece& piece,
                                                    LtProblem& p,
                                                    bool tf32) const {
    if (context_->handle == nullptr) {
      return Decline("can be asked only on a real GPU");
    }
    const ScopedDevice active(*context_->executor);
    ASSIGN_OR_RETURN(auto preference, Preference());
    std::vector<cublasLtMatmulHeuristicResult_t> results(kMaxAlgorithms);
    int count = 0;
    RETURN_IF_ERROR(ToStatus(
        api_, api_.cublasLtMatmulAlgoGetHeuristic(
                  context_->handle, &p.matmul, &p.a, &p.b, &p.c, &p.d,
                  &preference, kMaxAlgorithms, results.data(), &count)));
    if (count == 0) return Decline("its heuristic found no algorithm");
    std::vector<Algorithm> algorithms;
    for (int i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(Plan plan, PlanOf(results[i].algo, tf32));
      if (!piece.strict_numerics || KeepsNan(piece, plan))
        algorithms.push_back({std::move(plan), results[i]});
    }
    if (algorithms.empty())
      return Decline("its ReLU may drop a NaN, which strict numerics bar");
    return algorithms;
  }

  std::shared_ptr<const Context> context_;
  const CublasApi& api_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCublasEngine(
    StreamExecutor* executor) {
  auto context = std::make_shared<Context>();
  ASSIGN_OR_RETURN(context->api, Import<CublasApi>());
  context->executor = executor;
  if (executor != nullptr) {
    const ScopedDevice active(*executor);
    RETURN_IF_ERROR(ToStatus(*context->api,
                             context->api->cublasLtCreate(&context->handle)));
  }
  return std::make_unique<CublasEngine>(std::move(context));
}

}  // namespace sednn::gpu
