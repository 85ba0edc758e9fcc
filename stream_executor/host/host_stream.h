#pragma once

#include <functional>
#include <future>

#include "stream_executor/host/work_queue.h"
#include "stream_executor/stream.h"
#include "support/fork.h"

namespace sednn::host {

struct HostEvent final : Event {
  Status PollForStatus() override;

  std::shared_future<void> reached;  // Of the latest recording, if any.
  int generation = 0;                // Of the process that recorded it.
};

struct HostKernel final : Kernel {
  HostKernel(const StreamExecutor* parent, HostCode code)
      : Kernel(parent), code(std::move(code)) {}

  HostCode code;
};

// The streams of an executor.
class StreamSet {
 public:
  // Of those that this process has used.
  QueueSet& queues() const;

 private:
  PerProcess<QueueSet> queues_;
};

// Its destructor finishes the queued work. It goes on working in a forked
// child, but has failed there if it held unfinished work at the fork.
class HostStream final : public Stream {
 public:
  HostStream(StreamExecutor* parent, const StreamSet& siblings);
  ~HostStream() override;

  // For queued work. The stream keeps the first error.
  void Report(const absl::Status& result) { queue().Report(result); }

  // Waits for the stream, and calls `enqueue`. The work that this queues runs
  // at once, on the calling thread, which saves two switches between threads.
  // It asks `give_up` many times a second. On a yes, the stream cuts its work
  // short, which leaves the results undefined, and has failed. Either way, no
  // work is running when it returns.
  absl::Status RunOnThisThread(absl::FunctionRef<absl::Status()> enqueue,
                               absl::FunctionRef<bool()> give_up) {
    return queue().RunOnThisThread(enqueue, give_up);
  }

  bool ok() const override { return queue().status().ok(); }
  void* native_handle() const override { return nullptr; }

  using Stream::WaitFor;
  absl::Status RecordEvent(Event* event) override;
  absl::Status WaitFor(Event* event) override;
  absl::Status DoHostCallback(std::function<void()> callback) override;
  absl::Status KeepAlive(const std::shared_ptr<const void>& owner) override;
  absl::Status BlockHostUntilDone() override;
  absl::StatusOr<std::unique_ptr<EventBasedTimer>> CreateEventBasedTimer(
      bool use_delay_kernel) override;

 private:
  absl::Status DoCopy(void* to, const void* from, uint64_t size) override;
  absl::Status DoFill(void* to, BitPattern pattern, uint64_t count) override;
  absl::Status DoLaunch(const Kernel& kernel, LaunchDimensions dimensions,
                        const KernelArgs& args) override;

  WorkQueue& queue() const;

  const StreamSet& siblings_;
  PerProcess<WorkQueue> queue_;
};

}  // namespace sednn::host
