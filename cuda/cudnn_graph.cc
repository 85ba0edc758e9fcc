// frontend/api/cudnn_graph.cc has the members that name cudnn-frontend's API,
// so that a program may link the plugin beside NVIDIA's own headers.
#include "cuda/cuda_dnn.h"
#include "support/status.h"

namespace sednn::gpu {

absl::Status CudnnGraph::Prepare(dnn::DnnSupport& dnn,
                                 const EngineOptions& options) {
  if (frontend_ == nullptr) return DnnGraph::Prepare(dnn, options);
  // It shares in `described_`, and borrows any other plugin.
  ASSIGN_OR_RETURN(static_cast<DnnGraph&>(*this),
                   frontend_->Prepare({described_, &dnn}, options));
  return absl::OkStatus();
}

absl::Status CudnnGraph::Build(dnn::DnnSupport& dnn,
                               std::optional<int64_t> plan_id) {
  if (frontend_ == nullptr) return DnnGraph::Build(dnn, plan_id);
  ASSIGN_OR_RETURN(static_cast<DnnGraph&>(*this),
                   frontend_->Build(dnn, plan_id));
  return absl::OkStatus();
}

absl::Status CudnnGraph::Prepare(dnn::DnnSupport* dnn,
                                 const DeviceDescription& device,
                                 const EngineOptions& options) {
  // The old plans are dropped before their plugin.
  const std::shared_ptr<dnn::DnnSupport> old = described_;
  if (dnn == nullptr) {
    const auto described = std::make_shared<CudnnSupport>(device);
    RETURN_IF_ERROR(described->Init());
    described_ = described;
    dnn = described.get();
  }
  absl::Status status = dnn->CheckDescription(device);
  if (status.ok()) status = Prepare(*dnn, options);
  if (!status.ok()) described_ = old;
  return status;
}

absl::Status CudnnGraph::Build(dnn::DnnSupport* dnn,
                               const DeviceDescription& device,
                               std::optional<int64_t> plan_id) {
  if (dnn == nullptr) dnn = described_.get();
  if (dnn == nullptr)
    return absl::FailedPreconditionError(
        "call Prepare first, with a null plugin too");
  RETURN_IF_ERROR(dnn->CheckDescription(device));
  return Build(*dnn, plan_id);
}

}  // namespace sednn::gpu
