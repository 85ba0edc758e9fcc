// The members of `gpu::CudnnGraph` that name cudnn-frontend's API.
#ifdef SEDNN_HAS_CUDA

#include "cuda/cuda_dnn.h"
#include "cudnn_frontend/graph.h"
#include "dnn/compiler/piece/decline.h"
#include "frontend/api/client_graph.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

class FrontendStages final : public CudnnGraph::Frontend,
                             public cudnn_frontend::graph::Graph {
 public:
  explicit FrontendStages(const cudnn_frontend::graph::Graph& graph)
      : Graph(graph) {}

  absl::StatusOr<dnn::DnnGraph> Prepare(std::shared_ptr<dnn::DnnSupport> dnn,
                                        const EngineOptions& options) override {
    prepared_for_ = nullptr;
    frontend::ClientGraph& graph = frontend::ClientGraph::Of(staged_);
    RETURN_IF_ERROR(graph.Ready());
    for (const frontend::TensorPtr& tensor : graph.description().Tensors()) {
      if (tensor->ragged_offset != nullptr)
        return Decline("%s is ragged; use the graph's own execute",
                       frontend::Mention(*tensor));
      if (tensor->value) tensor->is_constant = true;
    }
    graph.settings().device = std::move(dnn);
    graph.settings().engine_options = options;
    RETURN_IF_ERROR(graph.BuildOperationGraph());
    RETURN_IF_ERROR(graph.CheckSupport());
    prepared_for_ = graph.settings().device.get();
    return graph.CurrentPlans();
  }

  absl::StatusOr<dnn::DnnGraph> Build(const dnn::DnnSupport& dnn,
                                      std::optional<int64_t> plan_id) override {
    if (prepared_for_ != &dnn)
      return absl::FailedPreconditionError(
          "call Prepare first, with this plugin");
    RETURN_IF_ERROR(
        plan_id ? staged_->BuildPlan(*plan_id)
                : staged_->BuildPlans(
                      cudnn_frontend::BuildPlanPolicy_t::HEURISTICS_CHOICE));
    return staged_->CurrentPlans();
  }

 private:
  const dnn::DnnSupport* prepared_for_ = nullptr;
};

}  // namespace

CudnnGraph::CudnnGraph(cudnn_frontend::graph::Graph&& graph)
    : DnnGraph(sednn::Graph()),
      frontend_(std::make_shared<FrontendStages>(graph)) {}

const cudnn_frontend::graph::Graph& CudnnGraph::Graph() const {
  static const auto* const empty = new cudnn_frontend::graph::Graph;
  if (frontend_ == nullptr) return *empty;
  return static_cast<const FrontendStages&>(*frontend_);
}

}  // namespace sednn::gpu

#endif
