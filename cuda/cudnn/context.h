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

  // Two threads must not be in one plan at once. With `fenced`, the plan starts
  // only when the stream's earlier work has ended.
  absl::Status Execute(Stream& stream, const PlanDesc& plan,
                       const PackDesc& pack, bool fenced);

 private:
  // Each thread launches through a handle of its own. A handle's event and
  // helper streams join any capture that it meets, and the driver crashes if
  // another thread uses them as that capture ends.
  struct Launcher {
    cudnnHandle_t handle;
    std::weak_ptr<const void> thread;  // Expires when the thread ends.
  };

  absl::StatusOr<cudnnHandle_t> LauncherOfThisThread();

  int version_ = 0;
  StreamExecutor* executor_ = nullptr;
  std::optional<DeviceDesc> description_;

  std::mutex pool_mutex_;
  std::vector<cudnnHandle_t> idle_;

  std::vector<Launcher> launchers_;
};

}  // namespace sednn::gpu::cudnn
