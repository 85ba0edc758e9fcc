// A small compiler backend on sednn's XLA-style interface. Its program is a
// convolution, a layer norm and attention, in f16.
//
//   backend tune FILE   profiles the runners, and stores the two fastest
//   backend run FILE    rebuilds them, records, and replays on new buffers
#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <utility>

#include "dnn/dnn_support.h"
#include "dnn/graph_builders.h"
#include "proto/dnn.pb.h"
#include "stream_executor/host/host_platform.h"

#ifdef SEDNN_HAS_CUDA
#include <cuda_runtime_api.h>

#include "cuda/runtime/cuda_platform.h"
#endif

namespace {

using namespace sednn;
using namespace sednn::dnn;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::exit(1);
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

#ifdef SEDNN_HAS_CUDA
void Check(cudaError_t error) {
  if (error != cudaSuccess)
    Check(absl::InternalError(cudaGetErrorString(error)));
}
#endif

// On a GPU it is the backend's own, which lives as long as the process.
std::unique_ptr<Stream> NewStream() {
#ifdef SEDNN_HAS_CUDA
  if (Platform& cuda = gpu::GetCudaPlatform(); cuda.VisibleDeviceCount() > 0) {
    cudaStream_t own = nullptr;
    Check(cudaStreamCreate(&own));
    return Check(Check(cuda.ExecutorForDevice(0))->WrapStream(own));
  }
#endif
  return Check(
      Check(host::GetHostPlatform().ExecutorForDevice(0))->CreateStream());
}

// Hands out one block, piece by piece.
class Arena final : public ScratchAllocator {
 public:
  explicit Arena(StreamExecutor& executor)
      : block_(Check(ExecutorAllocator(executor)(kBytes))) {}

  int64_t GetMemoryLimitInBytes() override { return kBytes - used_; }
  absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(int64_t bytes) override {
    if (bytes > kBytes - used_)
      return absl::ResourceExhaustedError("the arena is full");
    const int64_t start =
        std::exchange(used_, used_ + (bytes + 255) / 256 * 256);
    return DeviceAddress<uint8_t>(block_.address().GetByteSlice(start, bytes));
  }

 private:
  static constexpr int64_t kBytes = 256 << 20;
  DeviceBuffer block_;
  int64_t used_ = 0;
};

// 8 x 8 pixels, which are then 64 tokens, of 64 channels each.
constexpr int64_t kSize = 64;
constexpr DataType kType = DataType::kHalf;
constexpr uint16_t kOne = 0x3c00;
constexpr uint16_t kMinusOne = 0xbc00;
constexpr uint16_t kTwo = 0x4000;

class Backend {
 public:
  Backend() {
    Check(executor_.DnnStatus());
    image_.set_count(1)
        .set_feature_map_count(kSize)
        .set_height(8)
        .set_width(8)
        .set_layout(DataLayout::kBatchYXDepth);
    filter_.set_output_feature_map_count(kSize)
        .set_input_feature_map_count(kSize)
        .set_input_filter_height(1)
        .set_input_filter_width(1);
  }

  void Tune(std::ostream& file) {
    const Buffers b = NewBuffers(kOne);
    RunnerList<ConvRunner> convolutions;
    Check(dnn().GetConvolveRunners(
        ConvolutionKind::FORWARD, kType, kType, stream_.get(), image_, b.x,
        filter_, b.filter, image_, b.convolved, convolution_,
        /*use_fallback=*/false, &allocator_, {}, &convolutions));
    Store(Fastest(convolutions, b.x, b.filter, b.convolved), file);
    RunnerList<NormRunner> norms;
    Check(dnn().GetNormRunners(stream_.get(), NormKind::LAYER_FWD_INFER, 0,
                               tokens_, channels_, tokens_, channels_, {}, {},
                               {}, {}, {}, /*use_fallback=*/false, {}, &norms));
    Store(
        Fastest(norms, std::vector{b.convolved, b.scale, b.normalized, b.bias}),
        file);
  }

  void Run(std::istream& file) {
    const auto convolution = Check(dnn().ConvolveRunnerFromDesc(
        stream_.get(), Load(file), ConvolutionKind::FORWARD, kType, kType,
        image_, filter_, image_, convolution_));
    const auto norm = Check(dnn().NormRunnerFromDesc(
        stream_.get(), Load(file), NormKind::LAYER_FWD_INFER, 0, tokens_,
        channels_, tokens_, channels_, {}, {}, {}, {}, {}));
    const auto head = [](int64_t contracting) {
      return MatmulTensorDescriptor::For(kType, {1, 1, kSize, kSize},
                                         {3, 2, 1, 0}, {0, 1}, {contracting});
    };
    const DnnGraph attention = Check(GetCudnnFlashAttentionOperationGraph(
        dnn(), head(3), head(3), head(2), head(3).AsOperand(/*is_lhs=*/true),
        {}, {}, {}, {}, 0.125, /*use_dropout=*/false, {}, FMHAMaskKind::CAUSAL,
        0, 1, nullptr));
    // The three run in turn, so they share their scratch memory.
    const DeviceAddressBase scratch =
        Allocate(std::max({convolution->executable().workspace_size(),
                           norm->executable().workspace_size(),
                           attention.LargestWorkspaceSize()}));
    const std::array<const Recordable*, 3> steps = {convolution.get(),
                                                    norm.get(), &attention};

    for (const uint16_t scale : {kOne, kTwo}) {
      const Buffers b = NewBuffers(scale);
      const std::array<std::vector<DeviceAddressBase>, 3> operands = {
          {{b.x, b.filter, b.convolved, scratch},
           {b.convolved, b.scale, b.normalized, b.bias, scratch},
           {b.normalized, b.normalized, b.normalized, b.y, scratch}}};
      std::array<StreamWork, 3> program;
      for (size_t i = 0; i < steps.size(); ++i)
        program[i] = Check(steps[i]->WorkFor(*stream_, operands[i]));
      Replay([program](Stream& stream) {
        for (const StreamWork& step : program) Check(step(stream));
        return absl::OkStatus();
      });
      std::array<uint16_t, 2> last = {};
      Check(stream_->Memcpy(
          last.data(),
          b.y.GetByteSlice(b.y.size() - sizeof(last), sizeof(last)),
          sizeof(last)));
      Check(stream_->BlockHostUntilDone());
      std::cout << "The result ends in the bits " << std::hex << last[0] << " "
                << last[1] << "\n";
    }
  }

 private:
  struct Buffers {
    DeviceAddressBase x, filter, scale, bias, convolved, normalized, y;
  };

  // The first call records, and later ones give the recording new addresses. A
  // GPU has the backend's own CUDA graph, and the host a command buffer.
  void Replay(const StreamWork& program) {
#ifdef SEDNN_HAS_CUDA
    if (auto* const own = static_cast<cudaStream_t>(stream_->native_handle())) {
      cudaGraph_t graph = nullptr;
      cudaGraphExecUpdateResultInfo ignored = {};
      Check(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
      Check(program(*stream_));
      Check(cudaStreamEndCapture(own, &graph));
      Check(instance_ == nullptr
                ? cudaGraphInstantiate(&instance_, graph, 0)
                : cudaGraphExecUpdate(instance_, graph, &ignored));
      Check(cudaGraphDestroy(graph));
      return Check(cudaGraphLaunch(instance_, own));
    }
#endif
    if (recorded_ == nullptr) {
      recorded_ = Check(commands_->CreateTracedCommand(program, {}));
    } else {
      Check(commands_->Update());
      Check(commands_->UpdateTracedCommand(recorded_, program));
    }
    Check(commands_->Finalize());
    Check(commands_->Submit(*stream_));
  }

  DnnSupport& dnn() { return *executor_.AsDnn(); }
  DeviceAddressBase Allocate(int64_t bytes) {
    return Check(allocator_.AllocateBytes(bytes));
  }

  // `pattern`, repeated.
  DeviceAddressBase Upload(int64_t count,
                           const std::vector<uint16_t>& pattern) {
    std::vector<uint16_t> values(count);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = pattern[i % pattern.size()];
    DeviceAddressBase address = Allocate(2 * count);
    Check(executor_.SynchronousMemcpy(&address, values.data(), address.size()));
    return address;
  }

  // Every token is 1, -1, 1, ... and the filter is twice the identity. So every
  // token of the result is scale, -scale, scale, ...
  Buffers NewBuffers(uint16_t scale) {
    constexpr int64_t kAll = kSize * kSize;
    std::vector<uint16_t> diagonal(kSize + 1);
    diagonal[0] = kTwo;
    return {Upload(kAll, {kOne, kMinusOne}),
            Upload(kAll, diagonal),
            Upload(kSize, {scale}),
            Upload(kSize, {0}),
            Allocate(2 * kAll),
            Allocate(2 * kAll),
            Allocate(2 * kAll)};
  }

  template <typename Runner, typename... Operands>
  AlgorithmDesc Fastest(const RunnerList<Runner>& runners,
                        const Operands&... operands) {
    size_t most = 0;
    for (const auto& runner : runners)
      most = std::max(most, runner->GetWorkspaceSize());
    const DeviceAddressBase scratch = Allocate(static_cast<int64_t>(most));
    ProfileResult best;
    for (const auto& runner : runners) {
      ProfileResult profile;
      for (int run = 0; run < 5; ++run) {
        Check((*runner)(stream_.get(), &profile, scratch, operands...));
        profile.set_warmup_run_executed(true);
        if (profile.elapsed_time_in_ms() < best.elapsed_time_in_ms())
          best = profile;
      }
    }
    std::cout << "The fastest of " << runners.size() << " is "
              << best.algorithm().ToString() << "\n";
    return best.algorithm();
  }

  // Each proto follows its size, in one byte.
  static void Store(const AlgorithmDesc& algorithm, std::ostream& file) {
    const std::string bytes = algorithm.ToProto().SerializeAsString();
    if (!(file << static_cast<char>(bytes.size()) << bytes << std::flush))
      Check(absl::DataLossError("cannot write the file"));
  }

  static AlgorithmDesc Load(std::istream& file) {
    std::string bytes(std::max(file.get(), 0), '\0');
    AlgorithmProto proto;
    if (!file.read(bytes.data(), std::ssize(bytes)) ||
        !proto.ParseFromString(bytes))
      Check(absl::DataLossError("cannot read the file"));
    return AlgorithmDesc(proto);
  }

  std::unique_ptr<Stream> stream_ = NewStream();
  StreamExecutor& executor_ = *stream_->parent();
  Arena allocator_{executor_};
  std::unique_ptr<CommandBuffer> commands_ =
      Check(executor_.CreateCommandBuffer(CommandBuffer::Mode::kPrimary));
  const CommandBuffer::Command* recorded_ = nullptr;
#ifdef SEDNN_HAS_CUDA
  cudaGraphExec_t instance_ = nullptr;
#endif
  BatchDescriptor image_;
  FilterDescriptor filter_;
  ConvolutionDescriptor convolution_;
  TensorDescriptor tokens_ =
      TensorDescriptor::For(kType, {kSize, kSize}, {1, 0});
  TensorDescriptor channels_ = TensorDescriptor::For(kType, {1, kSize}, {1, 0});
};

}  // namespace

int main(int argc, char** argv) {
  const std::string_view command = argc == 3 ? argv[1] : "";
  if (command == "tune") {
    std::ofstream file(argv[2], std::ios::binary);
    Backend().Tune(file);
  } else if (command == "run") {
    std::ifstream file(argv[2], std::ios::binary);
    Backend().Run(file);
  } else {
    std::cerr << "Usage: backend tune|run FILE\n";
    return 2;
  }
}
