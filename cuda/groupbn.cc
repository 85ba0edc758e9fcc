#include "cuda/groupbn.h"

#include <bit>

#include "cuda/kernels/engines.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "support/status.h"

namespace sednn::gpu {

// One kernel serves with and without the add.
absl::StatusOr<int> BnFwdNhwcOccupancy(StreamExecutor& executor) {
  return BatchNormOccupancy(executor, /*backward=*/false);
}
absl::StatusOr<int> BnBwdNhwcOccupancy(StreamExecutor& executor) {
  return BatchNormOccupancy(executor, /*backward=*/true);
}
absl::StatusOr<int> BnAddReluFwdNhwcOccupancy(StreamExecutor& executor) {
  return BnFwdNhwcOccupancy(executor);
}
absl::StatusOr<int> BnAddReluBwdNhwcOccupancy(StreamExecutor& executor) {
  return BnBwdNhwcOccupancy(executor);
}

absl::StatusOr<int64_t> GetBufferSize(int bn_sync_steps) {
  if (bn_sync_steps < 0 || bn_sync_steps > 3)
    return Invalid("bn_sync_steps must lie in [0, 3], got %d", bn_sync_steps);
  return dnn::PeerGroup::MailboxBytes(1 << bn_sync_steps);
}

absl::StatusOr<IpcHandle> ExportData(StreamExecutor& executor,
                                     DeviceAddressBase allocation) {
  const ScopedDevice active(executor);
  cudaIpcMemHandle_t handle = {};
  RETURN_IF_ERROR(CUDA_CALL(cudaIpcGetMemHandle, &handle, allocation.opaque()));
  return std::bit_cast<IpcHandle>(handle);
}

RemoteData::~RemoteData() {
  const ScopedDevice active(executor_);
  const RelaxedCapture relaxed;
  for (const auto& [handle, mapping] : mappings_)
    cudaIpcCloseMemHandle(mapping.base);
}

absl::StatusOr<void*> RemoteData::GetRemoteDataPtr(const IpcHandle& handle,
                                                   int64_t offset) {
  if (offset < 0)
    return Invalid("the offset must not be negative, got %d", offset);
  const std::scoped_lock lock(mutex_);
  if (!mappings_.contains(handle)) {
    const ScopedDevice active(executor_);
    void* base = nullptr;
    RETURN_IF_ERROR(CUDA_CALL(cudaIpcOpenMemHandle, &base,
                              std::bit_cast<cudaIpcMemHandle_t>(handle),
                              cudaIpcMemLazyEnablePeerAccess));
    mappings_[handle] = {base, 0};
  }
  Mapping& mapping = mappings_[handle];
  ++mapping.users;
  return static_cast<char*>(mapping.base) + offset;
}

absl::Status RemoteData::CloseRemoteData(const IpcHandle& handle) {
  const std::scoped_lock lock(mutex_);
  const auto found = mappings_.find(handle);
  if (found == mappings_.end()) return Invalid("the handle is not open");
  if (--found->second.users > 0) return absl::OkStatus();
  const ScopedDevice active(executor_);
  return CUDA_CALL(cudaIpcCloseMemHandle,
                   mappings_.extract(found).mapped().base);
}

}  // namespace sednn::gpu
