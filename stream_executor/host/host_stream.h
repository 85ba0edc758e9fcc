#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "stream_executor/stream.h"

namespace sednn::host {

struct HostEvent final : Event {
  Status PollForStatus() override;

  std::shared_future<void> reached;  // Of the latest recording, if any.
};

struct HostKernel final : Kernel {
  HostKernel(const StreamExecutor* parent, HostCode code)
      : Kernel(parent), code(std::move(code)) {}

  HostCode code;
};

class HostStream;

// The live streams of an executor.
struct StreamSet {
  // Waits for the work that all of them hold now, while streams may come and
  // go. False if one has failed.
  bool Synchronize();

  std::mutex mutex;
  std::set<HostStream*> streams;
};

class HostStream final : public Stream {
 public:
  HostStream(StreamExecutor* parent, StreamSet& siblings);
  // Finishes the queued work first.
  ~HostStream() override;

  // For queued work. The stream keeps the first error.
  void Report(const absl::Status& result);

  bool ok() const override;
  void* native_handle() const override { return nullptr; }

  using Stream::WaitFor;
  absl::Status RecordEvent(Event* event) override;
  absl::Status WaitFor(Event* event) override;
  absl::Status DoHostCallback(std::function<void()> callback) override;
  absl::Status BlockHostUntilDone() override;
  absl::StatusOr<std::unique_ptr<EventBasedTimer>> CreateEventBasedTimer(
      bool use_delay_kernel) override;

 private:
  absl::Status DoCopy(void* to, const void* from, uint64_t size) override;
  absl::Status DoFill(void* to, BitPattern pattern, uint64_t count) override;
  absl::Status DoLaunch(const Kernel& kernel, LaunchDimensions dimensions,
                        const KernelArgs& args) override;

  void Serve(const std::stop_token& stop);

  StreamSet& siblings_;
  mutable std::mutex mutex_;
  absl::Status status_;
  std::condition_variable_any work_queued_;
  std::deque<std::function<void()>> queue_;
  std::jthread worker_;  // Last, so that it stops before the rest is destroyed.
};

}  // namespace sednn::host
