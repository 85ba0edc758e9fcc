#include "cuda/cudnn/cudnn_engine.h"
#include "cuda/cudnn/legacy.h"
#include "cuda/cudnn/operation_graph.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu {
namespace cudnn {

absl::StatusOr<LegacyTensor> RowMajorTensor(const TensorType& type) {
  const std::vector<int> dims(type.dims.begin(), type.dims.end());
  std::vector<int> strides(dims.size(), 1);
  for (int i = type.rank() - 1; i > 0; --i)
    strides[i - 1] = strides[i] * dims[i];
  ASSIGN_OR_RETURN(LegacyTensor tensor,
                   Create(Legacy().cudnnCreateTensorDescriptor,
                          Legacy().cudnnDestroyTensorDescriptor));
  RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnSetTensorNdDescriptor, tensor.get(),
                             ToCudnnType(type.dtype), type.rank(), dims.data(),
                             strides.data()));
  return tensor;
}

}  // namespace cudnn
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

class LegacyEngine final : public Engine {
 public:
  LegacyEngine(std::shared_ptr<Context> context, KernelBuilder build)
      : context_(std::move(context)), build_(std::move(build)) {}

  std::string_view name() const override { return "cudnn_legacy"; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    const Op& op = piece.Head().op;
    if (!op.As<RnnOp>() && !op.As<CtcLossOp>()) return Decline("");
    RETURN_IF_ERROR(CheckOperands(piece));
    ASSIGN_OR_RETURN(std::vector<Plan> plans,
                     op.As<RnnOp>() ? RnnPlans(piece) : CtcPlans(piece));
    if (context_->description() != nullptr)
      return Decline("can be asked only on a real GPU");
    absl::Status loaded = LoadPart("ops");
    if (loaded.ok()) loaded = LoadPart("adv");
    if (loaded.ok()) loaded = Import<LegacyApi>().status();
    if (!loaded.ok()) return Decline("%s", loaded.message());
    for (Plan& plan : plans) plan.engine = name();
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    ASSIGN_OR_RETURN(const std::vector<Plan> plans, Propose(piece, {}));
    const auto known = std::ranges::find(plans, plan);
    if (known == plans.end()) return Decline("has no such plan");
    if (piece.Head().op.As<RnnOp>()) return BuildRnn(context_, piece, *known);
    return BuildCtc(context_, piece, *known, [&](const KernelSource& source) {
      return build_(piece, source, binary);
    });
  }

 private:
  std::shared_ptr<Context> context_;
  KernelBuilder build_;
};

}  // namespace

std::unique_ptr<Engine> MakeCudnnLegacyEngine(std::shared_ptr<Context> context,
                                              KernelBuilder build) {
  return std::make_unique<LegacyEngine>(std::move(context), std::move(build));
}

}  // namespace sednn::gpu
