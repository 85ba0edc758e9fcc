// Writes the problem for the kernels of cuda/device/ctc.cuh.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/methods.h"
#include "cuda/codegen/scheme.h"
#include "cuda/runtime/launch.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr uint64_t kMostThreads = 512;

absl::StatusOr<KernelSources> EmitCtc(const Piece& piece) {
  const Node& node = piece.Head();
  const TensorType& logits = piece.graph.type(node.operand("logits"));
  const int64_t steps = logits.dims[0];
  const int64_t batch = logits.dims[1];
  const int64_t classes = logits.dims[2];
  const int64_t longest = piece.graph.type(node.operand("labels")).dims[1];
  const int64_t places = 2 * longest + 1;

  Emitter e(piece, 1);
  e.Include("ctc.cuh");
  e.Line("using T = ", ComputeType(logits.dtype), ";");
  ConstantMember(e, "i64", "kBlank", node.op.As<CtcLossOp>()->blank);
  SizeMethod(e, "steps", steps);
  SizeMethod(e, "batch", batch);
  SizeMethod(e, "classes", classes);
  SizeMethod(e, "longest", longest);
  const std::string_view readers[] = {"Logit", "Label", "Length", "LabelCount"};
  for (size_t i = 0; i < std::size(readers); ++i) {
    const ValueId id = node.operands[i];
    Method(e, readers[i], piece.graph.type(id).dims, /*takes_result=*/false,
           [&](const Index& at) { Return(e, id, at); });
  }
  const std::string_view writers[] = {"StoreLoss", "StoreGradient"};
  for (size_t i = 0; i < std::size(writers); ++i) {
    const ValueId id = node.results[i];
    Method(e, writers[i], piece.graph.type(id).dims, /*takes_result=*/true,
           [&](const Index& at) { StoreResult(e, id, at); });
  }

  // As `CtcTables` lays them out.
  const int64_t bytes = BytesOf(
      kF64, batch * (2 + steps + (steps + 2) * places + classes + longest));
  const auto threads = static_cast<int>(std::clamp<uint64_t>(
      std::bit_ceil<uint64_t>(places), kWarpSize, kMostThreads));
  KernelSources kernels;
  ASSIGN_OR_RETURN(
      kernels.emplace_back(),
      e.FinishProblem("CtcLogSums", ThreadsFor(steps * batch * kWarpSize),
                      bytes));
  ASSIGN_OR_RETURN(kernels.emplace_back(),
                   e.FinishProblem("CtcRecursion", {batch, threads}, bytes));
  if (piece.graph.IsUsed(node.results[1])) {
    ASSIGN_OR_RETURN(
        kernels.emplace_back(),
        e.FinishProblem("CtcGradient", ThreadsFor(logits.elements()), bytes));
  }
  return kernels;
}

class CtcScheme final : public Scheme {
 public:
  CtcScheme() : Scheme(SchemeId::kCtc, {}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    const std::optional<Plan> plan = PlainPlan(piece);
    if (!plan) return std::vector<Plan>();
    RETURN_IF_ERROR(Emit(piece, *plan).status());
    return std::vector{*plan};
  }

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    return piece.Head().op.As<CtcLossOp>() ? std::optional(PlanWith())
                                           : std::nullopt;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan&) const override {
    if (!piece.Head().op.As<CtcLossOp>()) return Decline("has no such plan");
    if (piece.Work().size() != 1) return Decline("fuses nothing with ctc_loss");
    return EmitCtc(piece);
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeCtcScheme() {
  return std::make_unique<CtcScheme>();
}

}  // namespace sednn::gpu
