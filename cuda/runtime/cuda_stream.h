#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "cuda/runtime/driver.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

class CudaEvent final : public Event {
 public:
  static absl::StatusOr<std::unique_ptr<CudaEvent>> Create(
      const StreamExecutor& executor, bool timed);
  explicit CudaEvent(const StreamExecutor& executor) : executor_(executor) {}
  ~CudaEvent() override;

  Status PollForStatus() override;
  cudaEvent_t handle() const { return handle_; }

 private:
  const StreamExecutor& executor_;
  cudaEvent_t handle_ = nullptr;
};

class CudaStream final : public Stream {
 public:
  CudaStream(StreamExecutor* parent, cudaStream_t handle, bool owned)
      : Stream(parent), handle_(handle), owned_(owned) {}
  // An owned stream finishes its work first.
  ~CudaStream() override;

  bool ok() const override;
  void* native_handle() const override { return handle_; }

  using Stream::WaitFor;
  absl::Status RecordEvent(Event* event) override;
  absl::Status WaitFor(Event* event) override;
  absl::Status DoHostCallback(std::function<void()> callback) override;
  absl::Status BlockHostUntilDone() override;
  absl::StatusOr<std::unique_ptr<EventBasedTimer>> CreateEventBasedTimer(
      bool use_delay_kernel) override;
  void PushRange(const std::string& name) override;
  void PopRange() override;
  bool IsCapturing() const override;
  bool HasWholeDevice() const override;
  absl::Status KeepAlive(const std::shared_ptr<const void>& owner) override;
  absl::Status EnqueueInBranches(
      absl::Span<const std::vector<int>> after,
      absl::FunctionRef<absl::Status(int)> enqueue) override;

 private:
  absl::Status DoCopy(void* to, const void* from, uint64_t size) override;
  absl::Status DoFill(void* to, BitPattern pattern, uint64_t count) override;
  absl::Status DoLaunch(const Kernel& kernel, LaunchDimensions dimensions,
                        const KernelArgs& args) override;

  cudaStream_t handle_;
  bool owned_;
  DeviceBuffer released_;  // The delay kernel's counter, in pinned memory.
  uint64_t last_ticket_ = 0;
};

inline cudaStream_t NativeHandle(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.native_handle());
}

}  // namespace sednn::gpu
