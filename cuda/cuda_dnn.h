// The DNN plugin of the CUDA platform. Linking it registers it.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dnn/dnn_graph.h"
#include "dnn/dnn_support.h"
#include "dnn/graph_builders.h"

namespace cudnn_frontend::graph {
class Graph;
}  // namespace cudnn_frontend::graph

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
  absl::Status RecordInto(
      void* native_graph, const StreamWork& work, bool do_update,
      const std::shared_ptr<const void>& owner) const override;

  StreamExecutor* parent_ = nullptr;
  DeviceDescription device_;
};

// A `DnnGraph` with XLA's own constructor and stages. It serves both plugins.
class CudnnGraph : public dnn::DnnGraph {
 public:
  using DnnGraph::DnnGraph;
  CudnnGraph(DnnGraph graph) : DnnGraph(std::move(graph)) {}  // Implicit.

  // These two need the target //frontend:cudnn_frontend.
  //
  // `Prepare` and `Build` run that graph's stages, so it then tells its plans
  // and its workspace, and serializes. A plan id is one of its indices. The
  // other calls on plans leave it as it is. Its tensors that were made from
  // numbers are compiled in, and none may be ragged.
  explicit CudnnGraph(cudnn_frontend::graph::Graph&& graph);
  // An empty one, unless this was made from such a graph.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): XLA's name.
  const cudnn_frontend::graph::Graph& Graph() const;

  absl::Status Prepare(dnn::DnnSupport& dnn,
                       const EngineOptions& options) override;
  absl::Status Build(dnn::DnnSupport& dnn,
                     std::optional<int64_t> plan_id) override;
  // With a null plugin, they work for the described GPU, which need not be
  // present.
  absl::Status Prepare(dnn::DnnSupport* dnn, const DeviceDescription& device,
                       const EngineOptions& options);
  absl::Status Build(dnn::DnnSupport* dnn, const DeviceDescription& device,
                     std::optional<int64_t> plan_id);

  // The stages of a graph of cudnn-frontend's API. Each gives its plans.
  class Frontend {
   public:
    virtual ~Frontend() = default;
    virtual absl::StatusOr<DnnGraph> Prepare(
        std::shared_ptr<dnn::DnnSupport> dnn, const EngineOptions& options) = 0;
    virtual absl::StatusOr<DnnGraph> Build(const dnn::DnnSupport& dnn,
                                           std::optional<int64_t> plan_id) = 0;
  };

 private:
  std::shared_ptr<dnn::DnnSupport> described_;  // For a null plugin.
  std::shared_ptr<Frontend> frontend_;          // Copies share it.
};

// XLA has these in this namespace. They serve both plugins.
using dnn::GetCudnnBlockScaledDotOperationGraph;
using dnn::GetCudnnFlashAttentionBackwardF8OperationGraph;
using dnn::GetCudnnFlashAttentionBackwardOperationGraph;
using dnn::GetCudnnFlashAttentionF8OperationGraph;
using dnn::GetCudnnFlashAttentionOperationGraph;
using dnn::ScoreModFunc;

}  // namespace sednn::gpu
