#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "stream_executor/device_address.h"

namespace sednn {

class StreamExecutor;

// Device memory that frees itself.
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(DeviceAddressBase address, std::function<void(void*)> release)
      : owner_(address.opaque(), std::move(release)), size_(address.size()) {}

  DeviceAddressBase address() const {
    return owner_ ? DeviceAddressBase(owner_.get(), size_)
                  : DeviceAddressBase();
  }

 private:
  std::unique_ptr<void, std::function<void(void*)>> owner_;
  uint64_t size_ = 0;
};

// Gives memory aligned to 256 bytes, or `ResourceExhausted`. A runtime with its
// own memory pool passes one of these to tuning and to `Bind`. What a CUDA
// graph holds is released after that graph, on another thread, so a buffer's
// `release` should own what it needs.
using Allocator = std::function<absl::StatusOr<DeviceBuffer>(uint64_t bytes)>;

// Takes memory from `executor`, holding at most `limit` bytes at a time
// (negative: no limit). Thread-safe; copies share the limit.
Allocator ExecutorAllocator(StreamExecutor& executor, int64_t limit = -1);

// Everything it gives out is freed when it is destroyed, so it must outlive the
// queued work. Not thread-safe.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;

  // Negative: no limit.
  virtual int64_t GetMemoryLimitInBytes() = 0;
  virtual absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(
      int64_t byte_size) = 0;
};

class OwningScratchAllocator final : public ScratchAllocator {
 public:
  explicit OwningScratchAllocator(StreamExecutor& executor, int64_t limit = -1)
      : limit_(limit), allocate_(ExecutorAllocator(executor, limit)) {}

  int64_t GetMemoryLimitInBytes() override { return limit_; }
  absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(
      int64_t byte_size) override;

 private:
  int64_t limit_;
  Allocator allocate_;
  std::vector<DeviceBuffer> buffers_;
};

}  // namespace sednn
