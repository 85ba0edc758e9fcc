// What a runtime brings of its own: a stream, an allocator and a CUDA graph.
// Without a GPU, the host platform and its command buffer stand in.
#pragma once

#include <iostream>

#include "stream_executor/host/host_platform.h"
#ifdef SEDNN_HAS_CUDA
#include <cuda_runtime_api.h>

#include "cuda/runtime/cuda_platform.h"
#endif

using namespace sednn;

inline void Check(const absl::Status& status) {
  if (!status.ok()) std::cerr << status << "\n", std::exit(1);
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

class Runtime : public ScratchAllocator {
 public:
  Runtime() { Check(stream_->parent()->DnnStatus()); }

  Stream& stream() { return *stream_; }
  dnn::DnnSupport& dnn() { return *stream_->parent()->AsDnn(); }
  DeviceAddressBase Allocate(int64_t size) {
    return Check(AllocateBytes(size));
  }

  int64_t GetMemoryLimitInBytes() override { return -1; }
  absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(int64_t size) override {
    buffers_.push_back(Check(ExecutorAllocator(*stream_->parent())(size)));
    return DeviceAddress<uint8_t>(buffers_.back().address());
  }

  // The first call records, and later ones give the recording new addresses.
  void Replay(const std::vector<StreamWork>& steps) {
    const StreamWork all = [steps](Stream& stream) {
      for (const StreamWork& step : steps) Check(step(stream));
      return absl::OkStatus();
    };
#ifdef SEDNN_HAS_CUDA
    if (auto* const own = static_cast<cudaStream_t>(stream_->native_handle())) {
      cudaGraph_t graph = nullptr;
      cudaGraphExecUpdateResultInfo info = {};
      Cuda(cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal));
      Check(all(*stream_));
      Cuda(cudaStreamEndCapture(own, &graph));
      Cuda(instance_ ? cudaGraphExecUpdate(instance_, graph, &info)
                     : cudaGraphInstantiate(&instance_, graph, 0));
      Cuda(cudaGraphDestroy(graph));
      return Cuda(cudaGraphLaunch(instance_, own));
    }
#endif
    if (recorded_ == nullptr) {
      recorded_ = Check(commands_->CreateTracedCommand(all, {}));
    } else {
      Check(commands_->Update());
      Check(commands_->UpdateTracedCommand(recorded_, all));
    }
    Check(commands_->Finalize());
    Check(commands_->Submit(*stream_));
  }

 private:
#ifdef SEDNN_HAS_CUDA
  static void Cuda(cudaError_t error) {
    if (error) Check(absl::InternalError(cudaGetErrorString(error)));
  }
  cudaGraphExec_t instance_ = nullptr;
#endif

  static std::unique_ptr<Stream> NewStream() {
#ifdef SEDNN_HAS_CUDA
    if (auto gpu = gpu::GetCudaPlatform().ExecutorForDevice(0); gpu.ok()) {
      cudaStream_t own = nullptr;  // It lives as long as the process.
      Cuda(cudaStreamCreate(&own));
      return Check((*gpu)->WrapStream(own));
    }
#endif
    return Check(
        Check(host::GetHostPlatform().ExecutorForDevice(0))->CreateStream());
  }

  std::unique_ptr<Stream> stream_ = NewStream();
  std::vector<DeviceBuffer> buffers_;
  std::unique_ptr<CommandBuffer> commands_ = Check(
      stream_->parent()->CreateCommandBuffer(CommandBuffer::Mode::kPrimary));
  const CommandBuffer::Command* recorded_ = nullptr;
};
