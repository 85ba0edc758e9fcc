#include "cuda/codegen/engines.h"
#include "cuda/cublas/cublas_engine.h"
#include "cuda/cuda_dnn.h"
#include "cuda/cudnn/cudnn_engine.h"
#include "cuda/kernels/engines.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_platform.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/graph_patch.h"
#include "cuda/runtime/graph_references.h"
#include "cuda/runtime/launch.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/register_plugin.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kOldestComputeCapability = 80;
constexpr char kRevision[] =
#include "cuda/revision.inc"
    ;

[[maybe_unused]] const bool kRegistered =
    dnn::RegisterPlugin<CudnnSupport>(GetCudaPlatform, "cuDNN");

}  // namespace

absl::Status CudnnSupport::Init() {
  if (device_.compute_capability < kOldestComputeCapability) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s is sm_%d; sednn needs sm_%d or later", device_.name,
                        device_.compute_capability, kOldestComputeCapability));
  }
  // These two come first: cuDNN then finds the same copies.
  ASSIGN_OR_RETURN(const NvrtcApi* const nvrtc, Import<NvrtcApi>());
  ASSIGN_OR_RETURN(const CublasApi* const cublas, Import<CublasApi>());
  const KernelBuilder build =
      NvrtcBuilder(*nvrtc, device_.compute_capability, parent_);

  Target target = {device_, parent_};
  const auto active = target.Activate();
  ASSIGN_OR_RETURN(const auto context,
                   cudnn::Context::Create(device_, parent_));
  for (const auto make :
       {MakeRowNormEngine, MakeBatchNormEngine, MakeDecodeEngine})
    target.engines.push_back(make(device_, parent_));
  if (HasWgmma(device_))
    target.engines.push_back(MakeHopperEngine(device_, build));
  target.engines.push_back(MakeDirectEngine(device_, build));
  target.engines.push_back(MakeCudnnEngine(context, device_, build));
  target.engines.push_back(MakeCudnnLegacyEngine(context));
  ASSIGN_OR_RETURN(target.engines.emplace_back(), MakeCublasEngine(parent_));
  target.engines.push_back(MakeFusionEngine(device_, build));
  target.engines.push_back(MakePlainEngine(build));
  target.checker = target.engines.back().get();
  target.rnn_reserve_size = CudnnReserveSize(context);
  AddGpuRewrites(target);

  int major = 0;
  int minor = 0;
  nvrtc->nvrtcVersion(&major, &minor);
  target.device.dnn_version = LoadedCudnnVersion();
  target.key = absl::StrFormat(
      "%s, sm_%d, %d SMs, cuDNN %d, cuBLASLt %d, NVRTC %d.%d", device_.name,
      device_.compute_capability, device_.core_count, target.device.dnn_version,
      cublas->cublasLtGetVersion(), major, minor);
  target.revision = kRevision;
  set_target(std::move(target));
  return absl::OkStatus();
}

absl::StatusOr<dnn::VersionInfo> CudnnSupport::GetVersion() {
  RETURN_IF_ERROR(Import<CudnnApi>().status());
  const int version = LoadedCudnnVersion();
  return dnn::VersionInfo(version / 10000, version / 100 % 100, version % 100);
}

absl::Status CudnnSupport::RecordInto(
    void* native_graph, const StreamWork& work, bool do_update,
    const std::shared_ptr<const void>& owner) const {
  if (native_graph == nullptr) return Invalid("the CUDA graph is null");
  auto* const graph = static_cast<cudaGraph_t>(native_graph);
  const ScopedDevice active(*parent_);
  size_t count = 0;
  RETURN_IF_ERROR(CUDA_CALL(cudaGraphGetNodes, graph, nullptr, &count));
  if (count != (do_update ? 1 : 0)) {
    return Invalid("the CUDA graph must be %s, but has %d nodes",
                   do_update ? "one that this call filled" : "empty", count);
  }

  ASSIGN_OR_RETURN(const OwnedCudaGraph steps, Capture(*parent_, work));
  cudaGraphNode_t node = nullptr;
  if (do_update) {
    RETURN_IF_ERROR(CUDA_CALL(cudaGraphGetNodes, graph, &node, &count));
    cudaGraph_t earlier = nullptr;
    RETURN_IF_ERROR(CUDA_CALL(cudaGraphChildGraphNodeGetGraph, node, &earlier));
    if (owner == nullptr) {
      ASSIGN_OR_RETURN(const bool patched, PatchNodes(earlier, steps.get()));
      if (patched) return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(AddReference(
      steps.get(),
      std::make_shared<std::pair<StreamWork, std::shared_ptr<const void>>>(
          work, owner)));
  if (do_update) RETURN_IF_ERROR(CUDA_CALL(cudaGraphDestroyNode, node));
  return CUDA_CALL(cudaGraphAddChildGraphNode, &node, graph, nullptr, 0,
                   steps.get());
}

}  // namespace sednn::gpu
