#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stream_executor/device_address.h"
#include "stream_executor/event.h"
#include "stream_executor/kernel.h"

namespace sednn {

class StreamExecutor;

enum class StreamPriority : uint8_t { Default, Lowest, Highest };

// A value to fill memory with. Its type gives the width.
using BitPattern = std::variant<uint8_t, uint16_t, uint32_t>;

// An ordered, asynchronous queue of work. Calls check their arguments and
// return without waiting; memory must stay alive until the work has run.
class Stream {
 public:
  explicit Stream(StreamExecutor* parent) : parent_(parent) {}
  virtual ~Stream() = default;

  StreamExecutor* parent() const { return parent_; }

  // False once queued work has failed. Never blocks.
  virtual bool ok() const = 0;

  // The `cudaStream_t` on CUDA; null on the host.
  virtual void* native_handle() const = 0;

  absl::Status Memcpy(DeviceAddressBase* to, const void* from, uint64_t size);
  absl::Status Memcpy(void* to, const DeviceAddressBase& from, uint64_t size);
  absl::Status Memcpy(DeviceAddressBase* to, const DeviceAddressBase& from,
                      uint64_t size);

  // Sizes are in bytes, and a multiple of the pattern's width.
  absl::Status Memset(DeviceAddressBase* to, BitPattern pattern, uint64_t size);
  absl::Status MemZero(DeviceAddressBase* to, uint64_t size) {
    return Memset(to, uint8_t{0}, size);
  }
  absl::Status Memset32(DeviceAddressBase* to, uint32_t pattern,
                        uint64_t size) {
    return Memset(to, pattern, size);
  }

  absl::Status LaunchKernel(const Kernel& kernel, LaunchDimensions dimensions,
                            const KernelArgs& args);

  virtual absl::Status RecordEvent(Event* event) = 0;
  virtual absl::Status WaitFor(Event* event) = 0;
  // Waits for the work that `other` holds now.
  absl::Status WaitFor(Stream* other);

  // Runs `callback` on another thread, in stream order. It must not use a
  // stream or, on CUDA, the device.
  virtual absl::Status DoHostCallback(std::function<void()> callback) = 0;

  virtual absl::Status BlockHostUntilDone() = 0;

  // The delay kernel holds the stream until the timer is read, or for 20 ms,
  // which keeps launch time out of the figure. Use it only after a warm-up.
  virtual absl::StatusOr<std::unique_ptr<EventBasedTimer>>
  CreateEventBasedTimer(bool use_delay_kernel) = 0;

  // Whether its work is being recorded into a CUDA graph, in place of running.
  virtual bool IsCapturing() const { return false; }

  // False if its work may use only some multiprocessors, as in CUDA's green
  // contexts. A command buffer is recorded for all.
  virtual bool HasWholeDevice() const { return true; }

  // Keeps `owner` alive for the work that is queued so far. On CUDA that takes
  // a reference only during a capture, until the CUDA graph, its instances and
  // their launches have ended; other work is safe by `StreamExecutor::Release`.
  // The reference is dropped on another thread.
  virtual absl::Status KeepAlive(const std::shared_ptr<const void>& owner);

  // Calls `enqueue(i)` for each i in turn. In a recording, what it queues waits
  // only for the earlier parts that `after[i]` lists. Later work waits for all.
  virtual absl::Status EnqueueInBranches(
      absl::Span<const std::vector<int>> after,
      absl::FunctionRef<absl::Status(int)> enqueue);

  // Names the work that is queued between the two, for a profiler: NVTX on
  // CUDA.
  virtual void PushRange(const std::string& /*name*/) {}
  virtual void PopRange() {}

  // Lends a stream that this one owns, until it is returned. Thread-safe.
  absl::StatusOr<Stream*> GetOrCreateSubStream();
  void ReturnSubStream(Stream* sub_stream);

 private:
  virtual absl::Status DoCopy(void* to, const void* from, uint64_t size) = 0;
  virtual absl::Status DoFill(void* to, BitPattern pattern, uint64_t count) = 0;
  virtual absl::Status DoLaunch(const Kernel& kernel,
                                LaunchDimensions dimensions,
                                const KernelArgs& args) = 0;

  absl::Status Copy(DeviceAddressBase to, DeviceAddressBase from,
                    uint64_t size);

  struct SubStream {
    std::unique_ptr<Stream> stream;
    bool lent = false;
  };

  StreamExecutor* parent_;
  std::mutex sub_streams_mutex_;
  std::vector<SubStream> sub_streams_;
};

uint64_t ByteWidth(BitPattern pattern);

}  // namespace sednn
