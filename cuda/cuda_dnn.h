// The DNN plugin of the CUDA platform. Linking it registers it.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dnn/dnn_graph.h"
#include "dnn/dnn_support.h"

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
  StreamExecutor* parent_ = nullptr;
  DeviceDescription device_;
};

// A `DnnGraph` that can also record into a caller's own CUDA graph.
class CudnnGraph final : public dnn::DnnGraph {
 public:
  using RawCommandBufferHandle = void*;  // A `cudaGraph_t`.

  using DnnGraph::DnnGraph;

  // Fills an empty CUDA graph with one child node or, with `do_update`,
  // replaces the node of an earlier call. This object must outlive the graph's
  // launches.
  absl::Status PopulateOrUpdateRawCommandBuffer(
      Stream& stream, absl::Span<DeviceAddressBase> operands,
      RawCommandBufferHandle cuda_graph, bool do_update) const;
};

}  // namespace sednn::gpu
