// CTC, between two small kernels. The first packs the labels, and puts a
// harmless sample in the place of one that cuDNN cannot take. The second fills
// those samples and all padding with 0, or an invalid sample with NaN, and
// computes those without labels, which cuDNN gets wrong.
#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "cuda/cudnn/legacy/legacy.h"
#include "dnn/ops/sequence/ctc.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr int64_t kMaxLabels = 255;
constexpr int64_t kMaxBatch = 4096;  // Packing takes its square.
// cuDNN sizes its shared memory by the room for labels, but writes a word for
// each thread of a warp.
constexpr int64_t kLeastRoom = 32;
constexpr int kThreads = 256;

// The workspace starts with these, each with an int per sample, and then the
// labels. An invalid sample has -1 for its kept steps.
enum Table : uint8_t { kSteps, kCounts, kKeptSteps, kLabels };

constexpr std::string_view kPackLabels = R"cuda(
  const auto clamp = [](int x, int least, int most) { return x < least ? least : x > most ? most : x; };
  for (int n = threadIdx.x; n < kBatch; n += blockDim.x) {
    const int length = clamp(input_lengths[n], 0, kSteps), count = clamp(label_lengths[n], 0, kLongest);
    const int* const own = labels + n * kLongest;
    int needed = clamp(count, 1, kLongest);
    bool valid = length == input_lengths[n] && count == label_lengths[n];
    for (int i = 0; i < count; ++i) {
      if (own[i] < 1 || own[i] >= kClasses) valid = false;
      if (i > 0 && own[i] == own[i - 1]) ++needed;
    }
    kept_steps[n] = !valid ? -1 : needed <= length ? length : 0;
    steps[n] = clamp(kept_steps[n], 1, kSteps);
    counts[n] = kept_steps[n] > 0 ? count : 0;
  }
  __syncthreads();
  for (int n = threadIdx.x; n < kBatch; n += blockDim.x) {
    int start = 0;
    for (int m = 0; m < n; ++m) start += counts[m];
    for (int i = 0; i < counts[n]; ++i) packed[start + i] = labels[n * kLongest + i];
  }
)cuda";

// A block per step and sample. Without labels, the one path is all blanks.
constexpr std::string_view kFinish = R"cuda(
  const int t = blockIdx.x / kBatch, n = blockIdx.x % kBatch, length = kept_steps[n];
  if (t < length && counts[n] > 0) return;
  const auto log_softmax = [&](int step) {
    const float* const row = logits + (step * kBatch + n) * kClasses;
    float most = row[0], sum = 0;
    for (int c = 1; c < kClasses; ++c) most = fmaxf(most, row[c]);
    for (int c = 0; c < kClasses; ++c) sum += expf(row[c] - most);
    return [=](int c) { return row[c] - most - logf(sum); };
  };
  const float fill = length < 0 ? __int_as_float(0x7FC00000) : 0;
  float* const row = grad + blockIdx.x * kClasses;
  if (t < length) {
    const auto odds = log_softmax(t);
    for (int c = threadIdx.x; c < kClasses; c += blockDim.x) row[c] = expf(odds(c)) - (c == 0);
  } else {
    for (int c = threadIdx.x; c < kClasses; c += blockDim.x) row[c] = fill;
  }
  if (t > 0) return;
  __shared__ double parts[1024];
  double sum = 0;
  for (int step = threadIdx.x; step < length; step += blockDim.x) sum -= log_softmax(step)(0);
  parts[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int i = 1; i < blockDim.x; ++i) sum += parts[i];
  loss[n] = sum + fill;
)cuda";

class CtcStep final : public Step {
 public:
  CtcStep(std::shared_ptr<Context> context, const Piece& piece,
          const Plan& plan)
      : context_(std::move(context)),
        algorithm_(static_cast<cudnnCTCLossAlgo_t>(plan.id)),
        logits_(piece.graph.type(piece.Head().operands[0])),
        longest_(piece.graph.type(piece.Head().operands[1]).dims[1]),
        port_count_(piece.port_count()),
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

  KernelSource Kernel(std::string_view body, int64_t blocks) const {
    std::string text = "extern \"C\" __global__ void sednn_ctc(";
    for (int i = 0; i < port_count_; ++i)
      absl::StrAppend(&text, "char* p", i, ", ");
    absl::StrAppendFormat(
        &text,
        "char* scratch) {\n"
        "  constexpr int kSteps = %d, kBatch = %d, kClasses = %d, kLongest = "
        "%d;\n"
        "  int *const steps = (int*)scratch, *const counts = steps + kBatch;\n"
        "  int *const kept_steps = counts + kBatch, *const packed = kept_steps "
        "+ kBatch;\n",
        logits_.dims[0], batch(), logits_.dims[2], longest_);
    for (const std::string_view name :
         {"labels", "input_lengths", "label_lengths"})
      absl::StrAppend(&text, "  const int* const ", name, " = (int*)",
                      places_.Expression(name), ";\n");
    for (const std::string_view name : {"logits", "loss", "grad"})
      absl::StrAppend(&text, "  float* const ", name, " = (float*)",
                      places_.Expression(name), ";\n");
    return {"sednn_ctc",
            absl::StrCat(text, body, "}\n"),
            {blocks, kThreads},
            places_.workspace_size()};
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
    const auto at = [&](std::string_view name) {
      return places_.Find(name, operands, workspace);
    };
    const auto table = [&](Table which) {
      return static_cast<const int*>(workspace) + which * batch();
    };
    const std::scoped_lock lock(mutex_);
    return context_->Launch(stream, [&](cudnnHandle_t handle) {
      return CUDNN_CALL(Legacy(), cudnnCTCLoss_v8, handle, algorithm_,
                        ctc_.get(), tensor_.get(), at("logits"), table(kLabels),
                        table(kCounts), table(kSteps), at("loss"),
                        tensor_.get(), at("grad"), work_bytes_,
                        scratch + places_.workspace_size());
    });
  }

 private:
  int64_t batch() const { return logits_.dims[1]; }

  std::shared_ptr<Context> context_;
  cudnnCTCLossAlgo_t algorithm_;
  TensorType logits_;
  int64_t longest_;
  int port_count_;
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
    const Plan& plan,
    absl::FunctionRef<
        absl::StatusOr<std::unique_ptr<Step>>(const KernelSource&)>
        compile) {
  auto ctc = std::make_unique<CtcStep>(context, piece, plan);
  RETURN_IF_ERROR(context->WithHandle(
      [&](cudnnHandle_t handle) { return ctc->Build(handle); }));
  std::vector<std::unique_ptr<Step>> steps(3);
  ASSIGN_OR_RETURN(steps[0], compile(ctc->Kernel(kPackLabels, 1)));
  ASSIGN_OR_RETURN(steps[2], compile(ctc->Kernel(kFinish, ctc->rows())));
  steps[1] = std::move(ctc);
  return MakeSequence(std::move(steps));
}

}  // namespace sednn::gpu::cudnn
