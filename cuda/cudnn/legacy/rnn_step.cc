// Recurrent networks. A backward works on a reserve in its workspace: a copy of
// the one that it is given, or else what it gets by running the forward pass.
#include <algorithm>
#include <mutex>

#include "cuda/cudnn/backend/operation_graph.h"
#include "cuda/cudnn/legacy/legacy.h"
#include "dnn/compiler/program/program.h"
#include "dnn/ops/sequence/rnn.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr int kTf32Knob = 0;

using Sequence = std::shared_ptr<cudnnRNNDataStruct>;

const RnnOp& RnnOf(const Piece& piece) { return *piece.Head().op.As<RnnOp>(); }

const TensorType& InputOf(const Piece& piece) {
  return piece.graph.type(piece.Head().operand("x"));
}

// Its padding is zeros.
absl::StatusOr<Sequence> TimeMajor(const TensorType& type,
                                   const Dims& fixed_lengths) {
  ASSIGN_OR_RETURN(Sequence sequence,
                   Create(Legacy().cudnnCreateRNNDataDescriptor,
                          Legacy().cudnnDestroyRNNDataDescriptor));
  const std::vector<int> dims(type.dims.begin(), type.dims.end());
  std::vector<int> lengths(fixed_lengths.begin(), fixed_lengths.end());
  lengths.resize(dims[1], dims[0]);
  double zero = 0;
  RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnSetRNNDataDescriptor,
                             sequence.get(), ToCudnnType(type.dtype),
                             fixed_lengths.empty()
                                 ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED
                                 : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
                             dims[0], dims[1], dims[2], lengths.data(), &zero));
  return sequence;
}

class RnnStep final : public Step {
 public:
  RnnStep(std::shared_ptr<Context> context, const Piece& piece)
      : context_(std::move(context)),
        op_(RnnOf(piece)),
        input_(InputOf(piece)),
        output_{
            input_.dtype,
            {input_.dims[0], input_.dims[1], op_.hidden * op_.directions()}},
        layout_(*op_.Layout(input_.dims[2])),
        places_(piece) {}

  absl::Status Build(const Plan& plan, cudnnHandle_t handle) {
    RETURN_IF_ERROR(Describe(plan, handle));
    RETURN_IF_ERROR(CheckPacking(handle));
    RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnGetRNNTempSpaceSizes, handle,
                               rnn_.get(), mode(), x_.get(), &work_bytes_,
                               &reserve_bytes_));
    if (op_.IsPrimitive() && op_.reserve_bytes < reserve_bytes())
      return Decline("needs reserve_bytes=%d", reserve_bytes());
    places_.Take(static_cast<int64_t>(work_bytes_));
    places_.Ensure("y", output_.bytes());
    places_.Ensure(op_.backward ? "own reserve" : "reserve", reserve_bytes());
    if (op_.backward) places_.Ensure("dx", input_.bytes());
    return absl::OkStatus();
  }

  int64_t reserve_bytes() const { return static_cast<int64_t>(reserve_bytes_); }
  int64_t workspace_size() const override { return places_.workspace_size(); }
  std::optional<int64_t> shared_memory_size() const override {
    return std::nullopt;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    char* const scratch = static_cast<char*>(workspace);
    const auto at = [&](std::string_view name) {
      return places_.Find(name, operands, workspace);
    };
    void* const reserve = reserve_bytes_ == 0
                              ? nullptr
                              : at(op_.backward ? "own reserve" : "reserve");
    const std::scoped_lock lock(mutex_);
    return context_->Launch(stream, [&](cudnnHandle_t handle) -> absl::Status {
      if (op_.backward && op_.IsPrimitive()) {
        DeviceAddressBase own(reserve, reserve_bytes_);
        RETURN_IF_ERROR(stream.Memcpy(
            &own, DeviceAddressBase(at("reserve"), own.size()), own.size()));
      } else {
        RETURN_IF_ERROR(CUDNN_CALL(
            Legacy(), cudnnRNNForward, handle, rnn_.get(), mode(), nullptr,
            x_.get(), at("x"), y_.get(), at("y"), h_.get(), at("h0"), at("h"),
            c_.get(), at("c0"), at("c"), weight_bytes(), at("params"),
            work_bytes_, scratch, reserve_bytes_, reserve));
      }
      if (!op_.backward) return absl::OkStatus();
      if (DeviceAddressBase dx(at("dx"), input_.bytes());
          !op_.fixed_lengths.empty())
        RETURN_IF_ERROR(stream.MemZero(&dx, dx.size()));
      RETURN_IF_ERROR(CUDNN_CALL(
          Legacy(), cudnnRNNBackwardData_v8, handle, rnn_.get(), nullptr,
          y_.get(), at("y"), at("dy"), x_.get(), at("dx"), h_.get(), at("h0"),
          at("dh"), at("dh0"), c_.get(), at("c0"), at("dc"), at("dc0"),
          weight_bytes(), at("params"), work_bytes_, scratch, reserve_bytes_,
          reserve));
      DeviceAddressBase dparams(at("dparams"), weight_bytes());
      if (dparams.is_null()) return absl::OkStatus();
      // cuDNN only adds.
      RETURN_IF_ERROR(stream.MemZero(&dparams, dparams.size()));
      return CUDNN_CALL(Legacy(), cudnnRNNBackwardWeights_v8, handle,
                        rnn_.get(), CUDNN_WGRAD_MODE_ADD, nullptr, x_.get(),
                        at("x"), h_.get(), at("h0"), y_.get(), at("y"),
                        weight_bytes(), dparams.opaque(), work_bytes_, scratch,
                        reserve_bytes_, reserve);
    });
  }

 private:
  cudnnForwardMode_t mode() const {
    return op_.backward || op_.IsPrimitive() ? CUDNN_FWD_MODE_TRAINING
                                             : CUDNN_FWD_MODE_INFERENCE;
  }
  size_t weight_bytes() const { return BytesOf(input_.dtype, layout_.size); }

  absl::Status Describe(const Plan& plan, cudnnHandle_t handle) {
    const DType dtype = input_.dtype;
    const std::vector<int> x(input_.dims.begin(), input_.dims.end());
    ASSIGN_OR_RETURN(dropout_, Create(Legacy().cudnnCreateDropoutDescriptor,
                                      Legacy().cudnnDestroyDropoutDescriptor));
    RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnSetDropoutDescriptor,
                               dropout_.get(), handle, 0, nullptr, 0, 0));
    ASSIGN_OR_RETURN(rnn_, Create(Legacy().cudnnCreateRNNDescriptor,
                                  Legacy().cudnnDestroyRNNDescriptor));
    RETURN_IF_ERROR(CUDNN_CALL(
        Legacy(), cudnnSetRNNDescriptor_v8, rnn_.get(),
        static_cast<cudnnRNNAlgo_t>(plan.id),
        op_.mode == "lstm"   ? CUDNN_LSTM
        : op_.mode == "gru"  ? CUDNN_GRU
        : op_.mode == "tanh" ? CUDNN_RNN_TANH
                             : CUDNN_RNN_RELU,
        CUDNN_RNN_DOUBLE_BIAS,
        op_.bidirectional ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
        op_.skip_input ? CUDNN_SKIP_INPUT : CUDNN_LINEAR_INPUT,
        ToCudnnType(dtype), ToCudnnType(AccumulatorType(dtype)),
        dtype == kF16                 ? CUDNN_TENSOR_OP_MATH
        : dtype == kF32 && !plan.tf32 ? CUDNN_FMA_MATH
                                      : CUDNN_DEFAULT_MATH,
        x[2], static_cast<int>(layout_.width), static_cast<int>(op_.hidden),
        static_cast<int>(op_.layers), dropout_.get(),
        op_.fixed_lengths.empty() ? CUDNN_RNN_PADDED_IO_DISABLED
                                  : CUDNN_RNN_PADDED_IO_ENABLED));
    ASSIGN_OR_RETURN(x_, TimeMajor(input_, op_.fixed_lengths));
    ASSIGN_OR_RETURN(y_, TimeMajor(output_, op_.fixed_lengths));
    ASSIGN_OR_RETURN(
        h_, RowMajorTensor(
                {dtype, {std::ssize(layout_.layers), x[1], op_.hidden}}));
    ASSIGN_OR_RETURN(
        c_, RowMajorTensor(
                {dtype, {std::ssize(layout_.layers), x[1], layout_.width}}));
    return absl::OkStatus();
  }

  // cuDNN promises no order of the parameters, so it is asked for each.
  absl::Status CheckPacking(cudnnHandle_t handle) const {
    size_t bytes = 0;
    RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnGetRNNWeightSpaceSize, handle,
                               rnn_.get(), &bytes));
    if (bytes != weight_bytes())
      return Decline("packs the parameters in %d bytes, not %d", bytes,
                     weight_bytes());
    ASSIGN_OR_RETURN(const LegacyTensor ignored,
                     RowMajorTensor({input_.dtype, {1, 1, 1}}));
    // Stands for the parameters, and is never read.
    alignas(kWorkspaceAlignment) static constexpr char kBase = 0;
    const auto element = [&](const void* address) {
      return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) -
                                  reinterpret_cast<uintptr_t>(&kBase)) /
             ByteWidth(input_.dtype);
    };
    const int64_t gates = layout_.gates;
    for (int i = 0; i < std::ssize(layout_.layers); ++i) {
      const RnnLayout::Layer& layer = layout_.layers[i];
      for (int part = 0; part < 2 * gates + (op_.cell > 0); ++part) {
        void* matrix = nullptr;
        void* bias = nullptr;
        RETURN_IF_ERROR(CUDNN_CALL(
            Legacy(), cudnnGetRNNWeightParams, handle, rnn_.get(), i, bytes,
            &kBase, part, ignored.get(), &matrix, ignored.get(), &bias));
        // The projection follows R as one more gate would.
        const int64_t start =
            part < gates
                ? layer.w + part * layout_.width * layer.input_size
                : layer.r + (part - gates) * layout_.width * op_.hidden;
        if ((matrix != nullptr && element(matrix) != start) ||
            (bias != nullptr &&
             element(bias) != layer.w_bias + part * layout_.width))
          return Decline("packs part %d of layer %d elsewhere", part, i);
      }
    }
    return absl::OkStatus();
  }

  std::shared_ptr<Context> context_;
  RnnOp op_;
  TensorType input_;
  TensorType output_;
  RnnLayout layout_;
  Places places_;
  size_t work_bytes_ = 0;
  size_t reserve_bytes_ = 0;

  mutable std::mutex mutex_;  // Of the descriptors, at launch.
  std::shared_ptr<cudnnDropoutStruct> dropout_;
  std::shared_ptr<cudnnRNNStruct> rnn_;
  Sequence x_;
  Sequence y_;
  LegacyTensor h_;
  LegacyTensor c_;
};

}  // namespace

absl::StatusOr<std::vector<Plan>> RnnPlans(Installation installation,
                                           const Piece& piece) {
  const RnnOp& op = RnnOf(piece);
  const TensorType& x = InputOf(piece);
  if (piece.Head().operand("lengths") != kNone)
    return Decline("needs the lengths on the host");
  if (std::ranges::count(op.fixed_lengths, 0) > 0)
    return Decline("takes no empty sequence");
  if (op.dropout > 0) return Decline("draws masks of its own");
  RETURN_IF_ERROR(CheckErrata(installation, piece, {}));
  if (x.dtype == kBF16) return Decline("has no bf16 network");
  std::vector<Plan> plans = {{.id = CUDNN_RNN_ALGO_STANDARD}};
  if (x.dtype == kF32)
    plans.insert(plans.begin(), {.id = CUDNN_RNN_ALGO_STANDARD,
                                 .knobs = {{kTf32Knob, 1}},
                                 .tf32 = true});

  if (x.dtype == kF16 && !op.IsPrimitive() && op.fixed_lengths.empty() &&
      op.cell == 0 && !op.bidirectional && !op.skip_input &&
      op.hidden <= 1024 && op.hidden % 128 == 0 && x.dims[2] % 128 == 0 &&
      x.dims[1] % 8 == 0 && x.dims[1] <= 128)
    plans.push_back({.id = CUDNN_RNN_ALGO_PERSIST_STATIC});
  return plans;
}

int64_t RnnReserveBytes(const std::shared_ptr<Context>& context,
                        const RnnAttributes& rnn, const TensorType& x) {
  const absl::StatusOr<RnnLayout> layout = rnn.Layout(x.dims[2]);
  if (!layout.ok() || x.elements() == 0) return 0;
  GraphBuilder b;
  const TensorType y = {x.dtype,
                        {x.dims[0], x.dims[1], rnn.hidden * rnn.directions()}};
  const Value dy = b.Input("dy", y.dtype, y.dims);
  const Value input = b.Input("x", x.dtype, x.dims);
  b.Output("dx", RnnBackward({dy}, input,
                             b.Input("params", x.dtype, {layout->size}), rnn)
                     .dx);
  const absl::StatusOr<Graph> graph = std::move(b).Build();
  if (!graph.ok()) return 0;
  const Piece piece = {*graph, std::vector(4, kFullAlignment)};
  if (!RnnPlans(context->installation(), piece).ok() ||
      std::max({x.elements(), y.elements(), layout->size}) > INT32_MAX)
    return 0;
  RnnStep step(context, piece);
  const absl::Status built = context->WithHandle([&](cudnnHandle_t handle) {
    return step.Build({.id = CUDNN_RNN_ALGO_STANDARD}, handle);
  });
  return built.ok() && step.reserve_bytes() <= INT32_MAX ? step.reserve_bytes()
                                                         : 0;
}

absl::StatusOr<std::unique_ptr<Step>> BuildRnn(
    const std::shared_ptr<Context>& context, const Piece& piece,
    const Plan& plan) {
  auto step = std::make_unique<RnnStep>(context, piece);
  RETURN_IF_ERROR(context->WithHandle(
      [&](cudnnHandle_t handle) { return step->Build(plan, handle); }));
  return step;
}

}  // namespace sednn::gpu::cudnn
