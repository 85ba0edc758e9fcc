#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/cudnn/attributes.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu::cudnn {

// How cuDNN is told which device is meant: by handles for a real one, and by a
// description for one that is absent. Thread-safe.
class Context {
 public:
  // `executor` is null for a described device.
  static absl::StatusOr<std::shared_ptr<Context>> Create(
      const DeviceDescription& device, StreamExecutor* executor);
  ~Context();

  int version() const { return version_; }
  // Null for a real device.
  const DeviceDesc* description() const {
    return description_ ? &*description_ : nullptr;
  }

  // Lends `work` a handle of its own, or null for a described device. Slow work
  // belongs here, where it holds up no launch.
  absl::Status WithHandle(absl::FunctionRef<absl::Status(cudnnHandle_t)> work);

  absl::Status Execute(Stream& stream, const PlanDesc& plan,
                       const PackDesc& pack);

 private:
  int version_ = 0;
  StreamExecutor* executor_ = nullptr;
  std::optional<DeviceDesc> description_;

  std::mutex pool_mutex_;
  std::vector<cudnnHandle_t> idle_;

  // Launches share one handle, since making another allocates, which a stream
  // capture forbids. The lock also keeps two threads out of one plan.
  std::mutex launch_mutex_;
  cudnnHandle_t launcher_ = nullptr;
};

}  // namespace sednn::gpu::cudnn
