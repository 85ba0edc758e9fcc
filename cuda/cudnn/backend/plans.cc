#include "cuda/cudnn/backend/plans.h"

#include <algorithm>

#include "cuda/cudnn/lower/lowering.h"
#include "dnn/compiler/engine.h"
#include "dnn/ops/matmul.h"
#include "dnn/plan_filter.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

// Guesses, for when nothing is timed. Kernels that cuDNN generates tend to
// trail its precompiled ones, and take a second to build.
constexpr double kPrecompiledSlowdown = 1.05;
constexpr double kGeneratedSlowdown = 1.3;

// `PlanNotes` lists the numerical notes, and then the others, in cuDNN's order.
constexpr size_t kNumericalNotes = CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP + 1;

// No note says so of these.
bool MaySumWithAtomics(std::string_view op) {
  return op == "reduce_sum" || op == "genstats" || op == "dbn_weight" ||
         op.ends_with("_pool_backward");
}

// Older versions have no note for it.
bool CallsCublas(const Op& op, const Plan& plan) {
  return plan.notes.contains("CUBLASLT_DEPENDENCY") ||
         (op.name() == "conv" && plan.id == 39) ||
         (op.name() == "matmul" && plan.id == 0);
}

absl::StatusOr<std::set<std::string>> NotesOf(const EngineDesc& engine) {
  ASSIGN_OR_RETURN(
      const auto numerical,
      engine.GetAll(kEngineNumericalNotes, CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  ASSIGN_OR_RETURN(
      const auto behavior,
      engine.GetAll(kEngineBehaviorNotes, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  std::set<std::string> notes;
  for (const size_t note : numerical) {
    if (note < kNumericalNotes) notes.emplace(dnn::PlanNotes()[note]);
  }
  for (const size_t note : behavior) {
    if (kNumericalNotes + note < dnn::PlanNotes().size())
      notes.emplace(dnn::PlanNotes()[kNumericalNotes + note]);
  }
  return notes;
}

absl::StatusOr<Plan> WithoutKnobs(const EngineDesc& engine,
                                  const OperationGraph& lowered) {
  const Piece& piece = lowered.piece();
  const Node& head = piece.Head();
  const DType dtype = piece.graph.type(head.operands[0]).dtype;
  Plan plan;
  ASSIGN_OR_RETURN(plan.id, engine.Get(kEngineIndex));
  ASSIGN_OR_RETURN(plan.notes, NotesOf(engine));
  const auto has = [&](const char* note) { return plan.notes.contains(note); };
  if (has("DOWN_CONVERT_INPUTS") || has("REDUCED_PRECISION_REDUCTION") ||
      ((has("WINOGRAD") || has("FFT")) && ByteWidth(dtype) < 4)) {
    return Decline("its plans lose precision");
  }
  if (piece.strict_numerics && CallsCublas(head.op, plan) &&
      std::ranges::count(piece.OpNames(), "relu") > 0)
    return Decline("cuBLASLt's ReLU may drop a NaN, which strict numerics bar");
  plan.deterministic =
      IsAttentionBackward(piece)
          ? lowered.form().ordered && AttentionPort(piece, "dsink") == kNone
          : !has("NONDETERMINISTIC") &&
                std::ranges::none_of(piece.OpNames(), MaySumWithAtomics);
  // Every f32 matmul engine uses TF32, and not all of them say so.
  plan.tf32 = dtype == kF32 &&
              (has("TENSOR_CORE") || head.op.As<MatmulOp>() != nullptr);
  plan.compiles_per_shape = has("RUNTIME_COMPILATION");
  plan.slowdown =
      has("RUNTIME_COMPILATION") ? kGeneratedSlowdown : kPrecompiledSlowdown;
  return plan;
}

}  // namespace

bool IsAttentionBackward(const Piece& piece) {
  return piece.Head().op.name() == "attention_backward";
}

absl::StatusOr<bool> IsGenerated(const EngineDesc& engine) {
  ASSIGN_OR_RETURN(const std::set<std::string> notes, NotesOf(engine));
  return notes.contains("RUNTIME_COMPILATION");
}

absl::StatusOr<Plan> PlanOf(const ConfigDesc& config,
                            const OperationGraph& lowered) {
  ASSIGN_OR_RETURN(const EngineDesc engine, config.Get(kConfigEngine));
  ASSIGN_OR_RETURN(Plan plan, WithoutKnobs(engine, lowered));
  if (lowered.form().ordered) plan.knobs[kOrderedKnob] = 1;
  ASSIGN_OR_RETURN(const auto knobs,
                   config.GetAll(kConfigKnobs, CUDNN_KNOB_TYPE_COUNTS));
  for (const KnobDesc& knob : knobs) {
    ASSIGN_OR_RETURN(const cudnnBackendKnobType_t type, knob.Get(kKnobType));
    ASSIGN_OR_RETURN(plan.knobs[type], knob.Get(kKnobValue));
  }
  return plan;
}

absl::StatusOr<PlanFamily> FamilyOf(const EngineDesc& engine,
                                    const OperationGraph& lowered) {
  RETURN_IF_ERROR(engine.Finalize());
  PlanFamily family;
  ASSIGN_OR_RETURN(family.plan, WithoutKnobs(engine, lowered));
  if (lowered.form().ordered) family.knobs[kOrderedKnob] = {1};
  ASSIGN_OR_RETURN(const auto ranges,
                   engine.GetAll(kEngineKnobs, CUDNN_KNOB_TYPE_COUNTS));
  for (const KnobRangeDesc& range : ranges) {
    ASSIGN_OR_RETURN(const cudnnBackendKnobType_t type,
                     range.Get(kKnobRangeType));
    ASSIGN_OR_RETURN(const int64_t least, range.Get(kKnobRangeLeast));
    ASSIGN_OR_RETURN(const int64_t most, range.Get(kKnobRangeMost));
    ASSIGN_OR_RETURN(const int64_t step, range.Get(kKnobRangeStep));
    for (int64_t value = least; value <= most;
         value += std::max<int64_t>(step, 1))
      family.knobs[type].insert(value);
  }
  return family;
}

absl::StatusOr<ConfigDesc> Configure(const EngineDesc& engine,
                                     const Plan& plan) {
  std::vector<KnobDesc> knobs;
  for (const auto& [type, value] : plan.knobs) {
    if (type == kOrderedKnob) continue;
    if (type < 0 || type >= CUDNN_KNOB_TYPE_COUNTS) {
      return Decline("has no knob %d", type);
    }
    knobs.push_back(
        KnobDesc()
            .Set(kKnobType, static_cast<cudnnBackendKnobType_t>(type))
            .Set(kKnobValue, value));
  }
  ConfigDesc config;
  config.Set(kConfigEngine, engine);
  if (!knobs.empty()) config.SetAll(kConfigKnobs, knobs);
  RETURN_IF_ERROR(config.Finalize());
  return config;
}

}  // namespace sednn::gpu::cudnn
