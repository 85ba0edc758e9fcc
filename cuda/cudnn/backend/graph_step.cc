#include "cuda/cudnn/backend/graph_step.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "cuda/jit/generated_step.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {

GraphStep::GraphStep(std::shared_ptr<Context> context,
                     const OperationGraph& graph, bool fenced)
    : context_(std::move(context)),
      fenced_(fenced),
      bindings_(graph.bindings()),
      fingerprint_(graph.Fingerprint()),
      scratch_size_(graph.scratch_size()),
      pointers_(bindings_.size()) {
  for (const Binding& binding : bindings_) uids_.push_back(binding.uid);
}

absl::Status GraphStep::Build(const ConfigDesc& config, bool generated,
                              std::string_view binary, cudnnHandle_t handle,
                              SharedKernels* shared) {
  if (const auto bytes = config.Get(kConfigSharedMemory); bytes.ok())
    shared_memory_size_ = *bytes;
  if (handle == nullptr) return CompileWithoutDevice(config);
  worth_saving_ = generated;
  std::unique_lock<std::mutex> lock;
  if (shared != nullptr) lock = std::unique_lock(shared->mutex);

  const auto fresh = [&] {
    return plan_ = PlanDesc().Set(kPlanHandle, handle);
  };
  binary.remove_prefix(std::min(binary.find(fingerprint_), binary.size()));
  const bool built =
      (absl::ConsumePrefix(&binary, fingerprint_) &&
       fresh().SetAll(kPlanJson, binary).Finalize().ok()) ||
      (shared != nullptr && fresh()
                                .Set(kPlanConfig, config)
                                .Set(kPlanKernelCache, shared->cache)
                                .Finalize()
                                .ok());
  if (!built) RETURN_IF_ERROR(fresh().Set(kPlanConfig, config).Finalize());
  ASSIGN_OR_RETURN(workspace_size_, plan_.Get(kPlanWorkspaceSize));
  if (shared == nullptr) return absl::OkStatus();
  // Saved now, so that `binary` neither changes nor waits for a compilation as
  // other sizes join the cache.
  if (const auto json = shared->cache.GetAll(kKernelCacheJson); json.ok())
    saved_kernels_ = Enclose({json->data(), json->size()}, shared->hash);
  return absl::OkStatus();
}

// A kernel that compiles fails one stage later, when the driver is to load it.
absl::Status GraphStep::CompileWithoutDevice(const ConfigDesc& config) {
  absl::Status status = plan_.Set(kPlanConfig, config)
                            .Set(kPlanDevice, *context_->description())
                            .Finalize();
  if (!status.ok() && !absl::StrContains(status.message(), "CUDA_DRIVER"))
    return status;
  ASSIGN_OR_RETURN(workspace_size_, config.Get(kConfigWorkspaceSize));
  return absl::OkStatus();
}

std::string GraphStep::binary() const {
  if (!worth_saving_) return "";
  const auto json = plan_.GetAll(kPlanJson);
  return json.ok() ? absl::StrCat(saved_kernels_, fingerprint_,
                                  std::string_view(json->data(), json->size()))
                   : "";
}

absl::Status GraphStep::Enqueue(Stream& stream,
                                absl::Span<void* const> operands,
                                void* workspace) const {
  // Its generated kernels fail on a green context's stream from outside that.
  const ScopedDevice active(stream);
  char* const scratch = static_cast<char*>(workspace);
  const std::scoped_lock lock(mutex_);
  bool changed = !pack_ || packed_workspace_ != workspace;
  for (size_t i = 0; i < bindings_.size(); ++i) {
    const Binding& binding = bindings_[i];
    void* const pointer =
        binding.source == Binding::kOperand ? operands[binding.value]
        : binding.source == Binding::kScratch
            ? scratch + binding.value
            : static_cast<void*>(const_cast<int64_t*>(&binding.value));
    changed |= std::exchange(pointers_[i], pointer) != pointer;
  }
  if (changed) {
    packed_workspace_ = workspace;
    pack_.emplace()
        .SetAll(kPackUids, uids_)
        .SetAll(kPackPointers, pointers_)
        .Set(kPackWorkspace, scratch + scratch_size_);
  }
  RETURN_IF_ERROR(pack_->Finalize());
  return context_->Launch(stream, [&](cudnnHandle_t handle) -> absl::Status {
    if (fenced_) RETURN_IF_ERROR(context_->Fence(stream));
    return CUDNN_CALL(Api(), cudnnBackendExecute, handle, plan_.raw(),
                      pack_->raw());
  });
}

}  // namespace sednn::gpu::cudnn
