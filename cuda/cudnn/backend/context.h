#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/cudnn/backend/attributes.h"
#include "cuda/cudnn/errata.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu::cudnn {

// Loads libcudnn_NAME from the installation that is in use.
absl::Status LoadPart(std::string_view name);

// How cuDNN is told which device is meant: by handles for a real one, and by a
// description for one that is absent. Thread-safe.
class Context {
 public:
  // `executor` is null for a described device.
  static absl::StatusOr<std::shared_ptr<Context>> Create(
      const DeviceDescription& device, StreamExecutor* executor);
  ~Context();

  Installation installation() const { return installation_; }
  // Null for a described device.
  StreamExecutor* executor() const { return executor_; }
  // Null for a real device.
  const DeviceDesc* description() const {
    return description_ ? &*description_ : nullptr;
  }

  // Lends `work` a handle of its own, or null for a described device. Slow work
  // belongs here, where it holds up no launch. A new handle takes longer than
  // most work, so only work that `compiles` gets one without waiting a while
  // for another.
  absl::Status WithHandle(absl::FunctionRef<absl::Status(cudnnHandle_t)> work,
                          bool compiles = false);

  // The stream's next kernel will start only when its earlier work has ended.
  absl::Status Fence(Stream& stream) const {
    return stream.LaunchKernel(*fence_, {}, {});
  }

  // Lends `launch` a handle that queues on `stream`.
  absl::Status Launch(Stream& stream,
                      absl::FunctionRef<absl::Status(cudnnHandle_t)> launch);

 private:
  // Each thread launches through a handle of its own. A handle's event and
  // helper streams join any capture that it meets, and the driver crashes if
  // another thread uses them as that capture ends.
  struct Launcher {
    cudnnHandle_t handle;
    std::weak_ptr<const void> thread;  // Expires when the thread ends.
    // The unique id of the stream that it is set to, unless that was capturing.
    std::optional<unsigned long long> stream;
  };

  // An idle one, or else a new one. The caller holds the pool's mutex.
  absl::StatusOr<cudnnHandle_t> TakeHandle();
  absl::StatusOr<Launcher*> LauncherOfThisThread();

  Installation installation_ = {};
  StreamExecutor* executor_ = nullptr;
  std::shared_ptr<const Kernel> fence_;
  std::optional<DeviceDesc> description_;

  std::mutex pool_mutex_;
  std::vector<cudnnHandle_t> idle_;
  int lent_ = 0;
  std::condition_variable returned_;

  // Not the pool's, which is held while a handle is made.
  std::mutex launchers_mutex_;
  std::deque<Launcher> launchers_;
};

}  // namespace sednn::gpu::cudnn
