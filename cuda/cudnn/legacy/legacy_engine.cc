#include "cuda/cudnn/cudnn_engine.h"
#include "cuda/cudnn/legacy/legacy.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu {
namespace {

using namespace cudnn;

absl::Status CheckOperands(const Piece& piece) {
  if (piece.Work().size() != 1) return Decline("fuses nothing");
  if (piece.sm_count > 0)
    return Decline("cannot plan for fewer multiprocessors");
  if (std::ranges::min(piece.alignments) < kFullAlignment)
    return Decline("needs 16-byte alignment");
  for (const ValueId id : piece.Head().operands) {
    if (piece.OperandOf(id) == kNone)
      return Decline("needs its operands in memory");
  }
  for (const Port& port : piece.graph.ports()) {
    if (port.role == Role::kScalar ||
        port.strides != RowMajorStrides(port.type.dims))
      return Decline("needs %v dense and row-major", port.type);
  }
  for (const ValueInfo& value : piece.graph.values()) {
    if (value.type.elements() > INT32_MAX)
      return Decline("takes tensors below 2^31 elements");
  }
  return absl::OkStatus();
}

absl::Status LoadLibraries(const Context& context) {
  if (context.description() != nullptr)
    return Decline("can be asked only on a real GPU");
  absl::Status loaded = LoadPart("ops");
  if (loaded.ok()) loaded = LoadPart("adv");
  if (loaded.ok()) loaded = Import<LegacyApi>().status();
  return loaded.ok() ? loaded : Decline("%s", loaded.message());
}

class LegacyEngine final : public Engine {
 public:
  explicit LegacyEngine(std::shared_ptr<Context> context)
      : context_(std::move(context)) {}

  std::string_view name() const override { return "cudnn_legacy"; }

  std::vector<Rewrite> rewrites() const override {
    return {[size_of = CudnnReserveSize(context_)](
                const Graph& graph, const CompileOptions& options) {
      return ShareRnnReserves(graph, options, size_of);
    }};
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    ASSIGN_OR_RETURN(std::vector<Plan> plans, AllPlans(piece));
    // The tuner's data cannot show this, since it depends on the logits.
    if (options.strict_numerics && piece.Head().op.As<CtcLossOp>())
      return Decline(
          "its f32 recursion loses digits of the gradient as the loss grows, "
          "which strict numerics bar");
    // The two passes around a reserve must agree, so they have no choice.
    if (const auto* rnn = piece.Head().op.As<RnnOp>();
        rnn && rnn->IsPrimitive())
      return std::vector{options.allow_tf32 ? plans.front() : plans.back()};
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    ASSIGN_OR_RETURN(const std::vector<Plan> plans, AllPlans(piece));
    const auto known = std::ranges::find(plans, plan);
    if (known == plans.end()) return Decline("has no such plan");
    if (piece.Head().op.As<RnnOp>()) return BuildRnn(context_, piece, *known);
    return BuildCtc(context_, piece, *known);
  }

 private:
  absl::StatusOr<std::vector<Plan>> AllPlans(const Piece& piece) const {
    const Op& op = piece.Head().op;
    if (!op.As<RnnOp>() && !op.As<CtcLossOp>()) return NotItsOp();
    RETURN_IF_ERROR(CheckOperands(piece));
    ASSIGN_OR_RETURN(std::vector<Plan> plans,
                     op.As<RnnOp>() ? RnnPlans(context_->installation(), piece)
                                    : CtcPlans(piece));
    RETURN_IF_ERROR(LoadLibraries(*context_));
    for (Plan& plan : plans) plan.engine = name();
    return plans;
  }

  std::shared_ptr<Context> context_;
};

}  // namespace

RnnReserveSize CudnnReserveSize(std::shared_ptr<Context> context) {
  return [context = std::move(context)](
             const RnnAttributes& rnn, const TensorType& x,
             const CompileOptions& options) -> int64_t {
    // Nothing could stand in for a plan that one of these bars.
    if (!options.Allows("cudnn_legacy") || options.sm_count > 0 ||
        options.workspace_limit >= 0 ||
        options.heuristics == std::vector{Heuristic::kFallback} ||
        !LoadLibraries(*context).ok())
      return 0;
    return RnnReserveBytes(context, rnn, x);
  };
}

std::unique_ptr<Engine> MakeCudnnLegacyEngine(
    std::shared_ptr<Context> context) {
  return std::make_unique<LegacyEngine>(std::move(context));
}

}  // namespace sednn::gpu
