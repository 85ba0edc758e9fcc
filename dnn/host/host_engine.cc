#include "dnn/host/host_engine.h"

#include <cstring>
#include <functional>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/strides.h"
#include "dnn/host/dense_lines.h"
#include "dnn/host/gemm.h"
#include "dnn/host/kernels.h"
#include "dnn/host/loop.h"
#include "support/status.h"

namespace sednn::host {
namespace {

struct Kernel {
  std::function<void(const Call&)> run;
  // The values of a call.
  std::vector<ValueId> in;
  std::vector<ValueId> out;
};

template <typename... Ops>
Kernel KernelAmong(const Node& node) {
  Kernel kernel = {nullptr, node.operands, node.results};
  const auto bind = [&](const auto* known) {
    if (known) kernel.run = [op = *known](const Call& call) { Run(op, call); };
  };
  (bind(node.op.As<Ops>()), ...);
  return kernel;
}

// The layouts that a kernel takes. Empty for any that is dense.
absl::StatusOr<std::vector<Dims>> LayoutsOf(const Op& op, const Dims& dims) {
  std::optional<Norm> norm;
  if (const auto* forward = op.As<NormOp>()) norm = forward->norm;
  if (const auto* backward = op.As<NormBackwardOp>()) norm = backward->norm;
  if (norm == Norm::kAdaptiveLayer)
    return Decline("has no kernel for %s", op.name());
  if (norm == Norm::kLayer || norm == Norm::kRms)
    return std::vector<Dims>{RowMajorStrides(dims)};
  if (norm == Norm::kInstance || op.As<GroupNormOp>() ||
      op.As<GroupNormBackwardOp>())
    return std::vector<Dims>{RowMajorStrides(dims), ChannelsLastStrides(dims)};
  return std::vector<Dims>();
}

// As kernels.h asks. A declined op runs as its decomposition.
absl::Status CheckDenseLines(const Piece& piece, const Node& node) {
  std::vector<ValueId> alike = {node.operands[0]};
  if (node.op.As<NormBackwardOp>() || node.op.As<GroupNormBackwardOp>() ||
      node.op.As<SoftmaxBackwardOp>())
    alike.push_back(node.operands[1]);
  if (!node.op.As<ArgExtremeOp>()) alike.push_back(node.results[0]);
  const Dims& dims = piece.graph.type(alike[0]).dims;
  ASSIGN_OR_RETURN(std::vector<Dims> layouts, LayoutsOf(node.op, dims));
  for (const ValueId id : alike) {
    const int operand = piece.OperandOf(id);
    if (operand == kNone) return Decline("needs its tensors in memory");
    const Port& port = piece.port(operand);
    const Dims own = NormalizeStrides(dims, port.strides);
    if (!IsDenseF32(port.type, own) || Product(dims) > INT32_MAX ||
        (!layouts.empty() && std::ranges::count(layouts, own) == 0))
      return Decline("needs dense tensors of f32 in one layout");
    layouts = {own};
  }
  return absl::OkStatus();
}

absl::StatusOr<Kernel> KernelFor(const Piece& piece) {
  const std::vector<const Node*> work = piece.Work();
  if (work.size() > 1 || Loop::Holds(work[0]->op)) {
    ASSIGN_OR_RETURN(const Loop loop, Loop::Of(piece));
    return Kernel{loop, loop.inputs(), loop.outputs()};
  }
  const Op& op = work[0]->op;
  if (const auto* conv = op.As<ConvOp>()) {
    const std::vector<ValueId>& in = work[0]->operands;
    const Port& w = piece.port(
        piece.OperandOf(conv->Roles(in[0], in[1], work[0]->results[0]).w));
    if (w.strides != ChannelsLastStrides(w.type.dims)) {
      return Decline("needs a channels-last filter");
    }
  }
  if (const auto* attention = op.As<AttentionOp>();
      attention && !attention->WhyNotTiled().empty()) {
    return Decline("%s", attention->WhyNotTiled());
  }
  Kernel kernel =
      KernelAmong<ConcatenateOp, PadOp, ScatterOp, DynamicUpdateSliceOp, SortOp,
                  CumsumOp, PoolOp, PoolBackwardOp, MatmulOp, GroupedMatmulOp,
                  ConvOp, AttentionOp, GroupSumOp>(*work[0]);
  if (kernel.run != nullptr) return kernel;
  kernel =
      KernelAmong<SoftmaxOp, SoftmaxBackwardOp, ArgExtremeOp, NormOp,
                  NormBackwardOp, GroupNormOp, GroupNormBackwardOp>(*work[0]);
  if (kernel.run == nullptr) return Decline("has no kernel for %s", op.name());
  RETURN_IF_ERROR(CheckDenseLines(piece, *work[0]));
  return kernel;
}

class HostStep final : public Step {
 public:
  HostStep(Piece piece, Kernel kernel, std::shared_ptr<const ThreadPool> pool)
      : piece_(std::move(piece)),
        kernel_(std::make_shared<Kernel>(std::move(kernel))),
        pool_(std::move(pool)) {}

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void*) const override {
    // The task owns copies of constants and scalars, a slot per operand.
    const auto numbers =
        std::make_shared<std::vector<int64_t>>(kernel_->in.size());
    Call call = {.pool = *pool_};
    for (size_t i = 0; i < kernel_->in.size(); ++i) {
      const ValueId id = kernel_->in[i];
      TensorView& view = call.in.emplace_back(ViewOf(id, operands));
      void* const slot = &(*numbers)[i];
      if (const Node* constant = piece_.graph.producer(id)) {
        constant->op.As<ConstantOp>()->value.Store(view.type.dtype, slot);
        view.data = slot;
      } else if (piece_.port(piece_.OperandOf(id)).role == Role::kScalar) {
        view.data = std::memcpy(slot, view.data, view.type.bytes());
      }
    }
    for (const ValueId id : kernel_->out) {
      call.out.push_back(ViewOf(id, operands));
    }
    return stream.DoHostCallback([kernel = kernel_, call = std::move(call),
                                  numbers,
                                  pool = pool_] { kernel->run(call); });
  }

 private:
  TensorView ViewOf(ValueId id, absl::Span<void* const> operands) const {
    const TensorType& type = piece_.graph.type(id);
    const int operand = piece_.OperandOf(id);
    if (operand == kNone) return {type, Dims(type.rank()), nullptr};
    return {type, piece_.port(operand).strides, operands[operand]};
  }

  Piece piece_;
  std::shared_ptr<const Kernel> kernel_;
  std::shared_ptr<const ThreadPool> pool_;
};

class HostEngine final : public Engine {
 public:
  explicit HostEngine(std::shared_ptr<const ThreadPool> pool)
      : pool_(std::move(pool)) {
    PrepareGemm();
  }

  std::string_view name() const override { return "host"; }

  bool HoldsInLoop(const Graph& graph, const Node& node,
                   const Node& root) const override {
    return Loop::Continues(graph, node, root);
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    RETURN_IF_ERROR(KernelFor(piece).status());
    return std::vector<Plan>{{.notes = {"STRICT_NAN_PROP"}}};
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    if (plan.id != 0 || !plan.knobs.empty()) return Decline("has no such plan");
    ASSIGN_OR_RETURN(Kernel kernel, KernelFor(piece));
    return std::make_unique<HostStep>(piece, std::move(kernel), pool_);
  }

 private:
  std::shared_ptr<const ThreadPool> pool_;
};

}  // namespace

Target MakeHostTarget(StreamExecutor& executor) {
  Target target = {executor.GetDeviceDescription(), &executor, "host"};
  target.engines.push_back(std::make_unique<HostEngine>(target.pool));
  target.rewrites = {SumOneHots, AccumulateScatters, SinkBroadcasts};
  target.last_rewrites = {RepeatWideAndCentredValues};
  return target;
}

}  // namespace sednn::host
