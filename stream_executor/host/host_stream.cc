#include "stream_executor/host/host_stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "support/status.h"

namespace sednn::host {
namespace {

using Clock = std::chrono::steady_clock;

// The time at which `queue` gets to the end of what it holds now.
std::future<Clock::time_point> TimeReached(WorkQueue& queue) {
  const auto time = std::make_shared<std::promise<Clock::time_point>>();
  std::future<Clock::time_point> result = time->get_future();
  queue.Mark([time] { time->set_value(Clock::now()); });
  return result;
}

class HostTimer final : public EventBasedTimer {
 public:
  HostTimer(WorkQueue& queue, bool delay) : queue_(queue) {
    if (delay) {
      queue.Mark([released = release_.get_future().share()] {
        released.wait_for(std::chrono::milliseconds(20));
      });
    }
    start_ = TimeReached(queue);
  }

 private:
  absl::StatusOr<absl::Duration> Stop() override {
    std::future<Clock::time_point> stop = TimeReached(queue_);
    release_.set_value();
    const AllowForks allow;
    return absl::FromChrono(stop.get() - start_.get());
  }

  WorkQueue& queue_;
  std::promise<void> release_;
  std::future<Clock::time_point> start_;
};

absl::Status LostInFork() {
  return absl::FailedPreconditionError(
      "the process forked before the stream's work was done");
}

absl::StatusOr<HostEvent*> AsHostEvent(Event* event) {
  if (auto* host_event = dynamic_cast<HostEvent*>(event)) return host_event;
  return Invalid("the event does not belong to the host platform");
}

}  // namespace

Event::Status HostEvent::PollForStatus() {
  const bool pending =
      reached.valid() &&
      reached.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (!pending) return Status::kComplete;
  return generation == ForkGeneration() ? Status::kPending : Status::kError;
}

QueueSet& StreamSet::queues() const {
  return queues_.Get(
      [](const QueueSet*) { return std::make_unique<QueueSet>(); });
}

HostStream::HostStream(StreamExecutor* parent, const StreamSet& siblings)
    : Stream(parent), siblings_(siblings) {}

// Queued work may call this object's methods.
HostStream::~HostStream() {
  if (WorkQueue* const own = queue_.Find()) own->Wait();
}

WorkQueue& HostStream::queue() const {
  return queue_.Get([this](const WorkQueue* inherited) {
    const bool lost = inherited != nullptr && !inherited->IsSettled();
    return std::make_unique<WorkQueue>(siblings_.queues(),
                                       lost ? LostInFork() : absl::OkStatus());
  });
}

absl::Status HostStream::DoHostCallback(std::function<void()> callback) {
  if (callback == nullptr) return Invalid("the callback is null");
  queue().Push(std::move(callback));
  return absl::OkStatus();
}

absl::Status HostStream::KeepAlive(const std::shared_ptr<const void>& owner) {
  queue().Hold(owner);
  return absl::OkStatus();
}

absl::Status HostStream::BlockHostUntilDone() {
  queue().Wait();
  return queue().status();
}

absl::Status HostStream::RecordEvent(Event* event) {
  ASSIGN_OR_RETURN(HostEvent* const host_event, AsHostEvent(event));
  const auto reached = std::make_shared<std::promise<void>>();
  host_event->reached = reached->get_future();
  host_event->generation = ForkGeneration();
  queue().Mark([reached] { reached->set_value(); });
  return absl::OkStatus();
}

absl::Status HostStream::WaitFor(Event* event) {
  ASSIGN_OR_RETURN(HostEvent* const host_event, AsHostEvent(event));
  const Event::Status status = host_event->PollForStatus();
  if (status == Event::Status::kComplete) return absl::OkStatus();
  if (status == Event::Status::kError) return LostInFork();
  return DoHostCallback([reached = host_event->reached] { reached.wait(); });
}

absl::StatusOr<std::unique_ptr<EventBasedTimer>>
HostStream::CreateEventBasedTimer(bool use_delay_kernel) {
  return std::make_unique<HostTimer>(queue(), use_delay_kernel);
}

absl::Status HostStream::DoCopy(void* to, const void* from, uint64_t size) {
  return DoHostCallback([=] { std::memmove(to, from, size); });
}

absl::Status HostStream::DoFill(void* to, BitPattern pattern, uint64_t count) {
  return DoHostCallback([=] {
    std::visit([&]<typename T>(
                   T bits) { std::fill_n(static_cast<T*>(to), count, bits); },
               pattern);
  });
}

absl::Status HostStream::DoLaunch(const Kernel& kernel,
                                  LaunchDimensions dimensions,
                                  const KernelArgs& args) {
  if (dimensions.threads_per_block != 1) {
    return Invalid("a host kernel has one thread per block, not %d",
                   dimensions.threads_per_block);
  }
  const int64_t blocks = dimensions.blocks * dimensions.block_rows;
  if (dimensions.cooperative && blocks > 1)
    return Invalid("a host kernel's blocks run in turn, and cannot cooperate");
  return DoHostCallback(
      [code = static_cast<const HostKernel&>(kernel).code, blocks, args] {
        for (int64_t block = 0; block < blocks; ++block) code(block, args);
      });
}

}  // namespace sednn::host
