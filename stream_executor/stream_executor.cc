#include "stream_executor/stream_executor.h"

#include "stream_executor/platform.h"
#include "stream_executor/plugin_registry.h"
#include "support/fork.h"
#include "support/status.h"

namespace sednn {

absl::Status StreamExecutor::SynchronousMemcpy(DeviceAddressBase* to,
                                               const void* from,
                                               uint64_t size) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, CreateStream());
  RETURN_IF_ERROR(stream->Memcpy(to, from, size));
  return stream->BlockHostUntilDone();
}

absl::Status StreamExecutor::SynchronousMemcpy(void* to,
                                               const DeviceAddressBase& from,
                                               uint64_t size) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, CreateStream());
  RETURN_IF_ERROR(stream->Memcpy(to, from, size));
  return stream->BlockHostUntilDone();
}

bool StreamExecutor::IsNearlyFull() const {
  // More than the vendors' libraries take to load a kernel or make a handle.
  constexpr int64_t kReserve = 128 << 20;
  int64_t free = 0;
  int64_t total = 0;
  return description_.compute_capability > 0 &&
         DeviceMemoryUsage(&free, &total) && free < kReserve;
}

absl::Status StreamExecutor::BlameMemory(absl::Status status) const {
  if ((!absl::IsInternal(status) && !absl::IsUnimplemented(status)) ||
      !IsNearlyFull())
    return status;
  return absl::ResourceExhaustedError(
      absl::StrCat("the device is out of memory: ", status.message()));
}

absl::Status StreamExecutor::DnnStatus() {
  const DelayForks delay;
  const std::scoped_lock lock(dnn_mutex_);
  if (dnn_) return dnn_->status();
  const auto factory =
      PluginRegistry::Instance()->GetFactory<PluginRegistry::DnnFactory>(
          platform_->id());
  absl::StatusOr<std::shared_ptr<dnn::DnnSupport>> made =
      factory.ok() ? (*factory)(this) : factory.status();
  absl::Status status = BlameMemory(made.status());
  if (!absl::IsResourceExhausted(status)) dnn_ = std::move(made);
  return status;
}

dnn::DnnSupport* StreamExecutor::AsDnn() {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return DnnStatus().ok() ? (*dnn_)->get() : nullptr;
}

}  // namespace sednn
