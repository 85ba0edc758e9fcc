#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stream_executor/allocator.h"
#include "stream_executor/command_buffer.h"
#include "stream_executor/device_description.h"
#include "stream_executor/stream.h"

namespace sednn {

class Platform;
namespace dnn {
class DnnSupport;
}

// Makes a device current on this thread for as long as it lives, and then
// leaves the thread as it was.
class ActivateContext {
 public:
  virtual ~ActivateContext() = default;
};

// One device. Thread-safe. It must outlive all that it creates.
class StreamExecutor {
 public:
  // An integer is the platform's own number: on CUDA, lower runs first.
  using Priority = std::variant<StreamPriority, int>;

  StreamExecutor(const Platform* platform, int device_ordinal,
                 DeviceDescription description)
      : platform_(platform),
        device_ordinal_(device_ordinal),
        description_(std::move(description)) {}
  virtual ~StreamExecutor() = default;

  const Platform* GetPlatform() const { return platform_; }
  int device_ordinal() const { return device_ordinal_; }
  const DeviceDescription& GetDeviceDescription() const { return description_; }

  virtual std::unique_ptr<ActivateContext> Activate() const = 0;

  // A priority is a hint to the device's scheduler; the host has only one.
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() {
    return CreateStream(StreamPriority::Default);
  }
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      Priority priority) = 0;
  // Borrows a caller's `cudaStream_t`, which must outlive the result.
  virtual absl::StatusOr<std::unique_ptr<Stream>> WrapStream(
      void* native_handle) = 0;

  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  virtual absl::StatusOr<std::unique_ptr<CommandBuffer>> CreateCommandBuffer(
      CommandBuffer::Mode mode) = 0;
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> LoadKernel(
      const KernelSpec& spec) = 0;

  // Aligned to 256 bytes. Null on failure, and for a size of 0.
  virtual DeviceAddressBase Allocate(uint64_t size) = 0;
  virtual void Deallocate(DeviceAddressBase* memory) = 0;
  // Host memory that the device copies to and from without staging.
  virtual absl::StatusOr<DeviceBuffer> HostMemoryAllocate(uint64_t size) = 0;
  virtual bool DeviceMemoryUsage(int64_t* free, int64_t* total) const = 0;
  // Whether so little memory is free that a library may fail in any call.
  bool IsNearlyFull() const;
  // Libraries report a lack of memory under many names. This turns an internal
  // error or a decline into `ResourceExhausted` if the device is nearly full.
  absl::Status BlameMemory(absl::Status status) const;

  // Calls `release`, which may free memory and unload kernels, once the queued
  // work is done with them. It spoils no capture, on this thread or another.
  virtual void Release(absl::FunctionRef<void()> release) { release(); }

  // These wait for their own copy, not for any stream.
  absl::Status SynchronousMemcpy(DeviceAddressBase* to, const void* from,
                                 uint64_t size);
  absl::Status SynchronousMemcpy(void* to, const DeviceAddressBase& from,
                                 uint64_t size);

  virtual bool SynchronizeAllActivity() = 0;

  virtual bool CanEnablePeerAccessTo(StreamExecutor* other) = 0;
  virtual absl::Status EnablePeerAccessTo(StreamExecutor* other) = 0;

  // This device's one DNN plugin, or null; `DnnStatus` then says why. A plugin
  // that lacked memory is tried again.
  dnn::DnnSupport* AsDnn();
  absl::Status DnnStatus();

 private:
  const Platform* platform_;
  int device_ordinal_;
  DeviceDescription description_;
  std::mutex dnn_mutex_;
  std::optional<absl::StatusOr<std::shared_ptr<dnn::DnnSupport>>> dnn_;
};

}  // namespace sednn
