// The DNN plugin of the CUDA platform. Linking it registers it.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dnn/dnn_graph.h"
#include "dnn/dnn_support.h"
#include "dnn/graph_builders.h"

namespace sednn::gpu {

// cuDNN, cuBLASLt and sednn's own kernels, on one GPU.
class CudnnSupport final : public dnn::DnnSupport {
 public:
  // Borrows the executor. `StreamExecutor::AsDnn` makes and initializes one.
  explicit CudnnSupport(StreamExecutor* parent)
      : parent_(parent), device_(parent->GetDeviceDescription()) {}

  // For a GPU that need not be present. What it compiles can be explained and
  // serialized, but not run. Such a GPU is offered fewer plans than a real one.
  explicit CudnnSupport(DeviceDescription device)
      : device_(std::move(device)) {}

  // Loads the libraries. Needs compute capability 8.0, and cuDNN 9.14, or
  // later.
  absl::Status Init() override;
  absl::StatusOr<dnn::VersionInfo> GetVersion() override;

 private:
  absl::Status RecordInto(void* native_graph, const StreamWork& work,
                          bool do_update) const override;

  StreamExecutor* parent_ = nullptr;
  DeviceDescription device_;
};

// XLA has these in this namespace. They serve both plugins.
using CudnnGraph = dnn::DnnGraph;
using dnn::GetCudnnBlockScaledDotOperationGraph;
using dnn::GetCudnnFlashAttentionBackwardF8OperationGraph;
using dnn::GetCudnnFlashAttentionBackwardOperationGraph;
using dnn::GetCudnnFlashAttentionF8OperationGraph;
using dnn::GetCudnnFlashAttentionOperationGraph;
using dnn::ScoreModFunc;

}  // namespace sednn::gpu
