// cuDNN's CTC loss, between the two kernels of guards/ctc_guards.h.
#include <algorithm>
#include <mutex>

#include "cuda/cudnn/guards/ctc_guards.h"
#include "cuda/cudnn/legacy/legacy.h"
#include "cuda/runtime/kernel_step.h"
#include "dnn/ops/sequence/ctc.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr int64_t kMaxLabels = 255;
constexpr int64_t kMaxBatch = 4096;  // Packing takes its square.
// cuDNN sizes its shared memory by the room for labels, but writes a word for
// each thread of a warp.
constexpr int64_t kLeastRoom = 32;

// The workspace starts with these, each with an int per sample, and then the
// labels.
enum Table : uint8_t { kSteps, kCounts, kKeptSteps, kLabels };

class CtcStep final : public Step {
 public:
  CtcStep(std::shared_ptr<Context> context, const Piece& piece,
          const Plan& plan)
      : context_(std::move(context)),
        algorithm_(static_cast<cudnnCTCLossAlgo_t>(plan.id)),
        logits_(piece.graph.type(piece.Head().operands[0])),
        longest_(piece.graph.type(piece.Head().operands[1]).dims[1]),
        places_(piece) {
    places_.Take(BytesOf(kI32, (kLabels + longest_) * batch()));
    places_.Ensure("loss", BytesOf(kF32, batch()));
    places_.Ensure("grad", logits_.bytes());
  }

  absl::Status Build(cudnnHandle_t handle) {
    ASSIGN_OR_RETURN(tensor_, RowMajorTensor(logits_));
    ASSIGN_OR_RETURN(ctc_, Create(Legacy().cudnnCreateCTCLossDescriptor,
                                  Legacy().cudnnDestroyCTCLossDescriptor));
    RETURN_IF_ERROR(CUDNN_CALL(
        Legacy(), cudnnSetCTCLossDescriptor_v9, ctc_.get(), CUDNN_DATA_FLOAT,
        CUDNN_LOSS_NORMALIZATION_SOFTMAX, CUDNN_CTC_ZERO_OOB_GRADIENTS,
        static_cast<int>(std::max(longest_, kLeastRoom))));
    return CUDNN_CALL(Legacy(), cudnnGetCTCLossWorkspaceSize_v8, handle,
                      algorithm_, ctc_.get(), tensor_.get(), tensor_.get(),
                      &work_bytes_);
  }

  // The result must not outlive this.
  absl::StatusOr<std::unique_ptr<Step>> Guard(const void* kernel,
                                              int64_t blocks) const {
    return MakeKernelStep(
        context_->executor(), LinkedCode{kernel},
        {{blocks, GuardedCtc::kThreads},
         [this](absl::Span<void* const> operands, void* workspace) {
           return KernelArgs::Of(Arguments(operands, workspace));
         }});
  }

  int64_t rows() const { return logits_.dims[0] * batch(); }
  int64_t workspace_size() const override {
    return places_.workspace_size() + static_cast<int64_t>(work_bytes_);
  }
  std::optional<int64_t> shared_memory_size() const override {
    return std::nullopt;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    char* const scratch = static_cast<char*>(workspace);
    const GuardedCtc a = Arguments(operands, workspace);
    const std::scoped_lock lock(mutex_);
    return context_->Launch(stream, [&](cudnnHandle_t handle) {
      return CUDNN_CALL(Legacy(), cudnnCTCLoss_v8, handle, algorithm_,
                        ctc_.get(), tensor_.get(), a.logits, a.packed_labels,
                        a.safe_label_lengths, a.safe_input_lengths, a.loss,
                        tensor_.get(), a.grad, work_bytes_,
                        scratch + places_.workspace_size());
    });
  }

 private:
  int64_t batch() const { return logits_.dims[1]; }

  GuardedCtc Arguments(absl::Span<void* const> operands,
                       void* workspace) const {
    const auto floats = [&](std::string_view name) {
      return static_cast<float*>(places_.Find(name, operands, workspace));
    };
    const auto ints = [&](std::string_view name) {
      return static_cast<int*>(places_.Find(name, operands, workspace));
    };
    const auto table = [&](Table which) {
      return static_cast<int*>(workspace) + which * batch();
    };
    return {.steps = static_cast<int>(logits_.dims[0]),
            .batch = static_cast<int>(batch()),
            .classes = static_cast<int>(logits_.dims[2]),
            .longest = static_cast<int>(longest_),
            .logits = floats("logits"),
            .labels = ints("labels"),
            .input_lengths = ints("input_lengths"),
            .label_lengths = ints("label_lengths"),
            .loss = floats("loss"),
            .grad = floats("grad"),
            .safe_input_lengths = table(kSteps),
            .safe_label_lengths = table(kCounts),
            .packed_labels = table(kLabels),
            .kept_steps = table(kKeptSteps)};
  }

  std::shared_ptr<Context> context_;
  cudnnCTCLossAlgo_t algorithm_;
  TensorType logits_;
  int64_t longest_;
  Places places_;
  size_t work_bytes_ = 0;
  mutable std::mutex mutex_;  // Of the descriptors, at launch.
  LegacyTensor tensor_;
  std::shared_ptr<cudnnCTCLossStruct> ctc_;
};

}  // namespace

absl::StatusOr<std::vector<Plan>> CtcPlans(const Piece& piece) {
  const Types in = piece.graph.types(piece.Head().operands);
  if (in[0].dtype != kF32 ||
      std::ranges::count(in, kI32, &TensorType::dtype) != 3)
    return Decline("needs f32 logits, and i32 labels and lengths");
  if (piece.Head().op.As<CtcLossOp>()->blank != 0)
    return Decline("needs class 0 as the blank");
  if (in[1].dims[1] > kMaxLabels || in[1].dims[0] > kMaxBatch)
    return Decline("takes up to %d samples of %d labels, got %v", kMaxBatch,
                   kMaxLabels, in[1]);
  return std::vector<Plan>{
      {.id = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC},
      {.id = CUDNN_CTC_LOSS_ALGO_NON_DETERMINISTIC, .deterministic = false}};
}

absl::StatusOr<std::unique_ptr<Step>> BuildCtc(
    const std::shared_ptr<Context>& context, const Piece& piece,
    const Plan& plan) {
  auto ctc = std::make_unique<CtcStep>(context, piece, plan);
  RETURN_IF_ERROR(context->WithHandle(
      [&](cudnnHandle_t handle) { return ctc->Build(handle); }));
  std::vector<std::unique_ptr<Step>> steps(3);
  ASSIGN_OR_RETURN(steps[0], ctc->Guard(PrepareCtcKernel(), 1));
  ASSIGN_OR_RETURN(steps[2], ctc->Guard(FinishCtcKernel(), ctc->rows()));
  steps[1] = std::move(ctc);
  return MakeSequence(std::move(steps));
}

}  // namespace sednn::gpu::cudnn
