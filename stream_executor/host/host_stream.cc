#include "stream_executor/host/host_stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "support/status.h"

namespace sednn::host {
namespace {

using Clock = std::chrono::steady_clock;

// The time at which `stream` gets to the end of what it holds now.
std::future<Clock::time_point> TimeReached(Stream& stream) {
  const auto time = std::make_shared<std::promise<Clock::time_point>>();
  std::future<Clock::time_point> result = time->get_future();
  stream.DoHostCallback([time] { time->set_value(Clock::now()); })
      .IgnoreError();  // Queueing on the host cannot fail.
  return result;
}

class HostTimer final : public EventBasedTimer {
 public:
  HostTimer(Stream& stream, bool delay) : stream_(stream) {
    if (delay) {
      stream
          .DoHostCallback([released = release_.get_future().share()] {
            released.wait_for(std::chrono::milliseconds(20));
          })
          .IgnoreError();
    }
    start_ = TimeReached(stream);
  }

 private:
  absl::StatusOr<absl::Duration> Stop() override {
    std::future<Clock::time_point> stop = TimeReached(stream_);
    release_.set_value();
    return absl::FromChrono(stop.get() - start_.get());
  }

  Stream& stream_;
  std::promise<void> release_;
  std::future<Clock::time_point> start_;
};

absl::StatusOr<HostEvent*> AsHostEvent(Event* event) {
  if (auto* host_event = dynamic_cast<HostEvent*>(event)) return host_event;
  return Invalid("the event does not belong to the host platform");
}

}  // namespace

Event::Status HostEvent::PollForStatus() {
  const bool pending =
      reached.valid() &&
      reached.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return pending ? Status::kPending : Status::kComplete;
}

bool StreamSet::Synchronize() {
  std::vector<std::future<bool>> results;
  {
    const std::scoped_lock lock(mutex);
    for (HostStream* const stream : streams) {
      const auto ok = std::make_shared<std::promise<bool>>();
      results.push_back(ok->get_future());
      // A stream that is being destroyed still empties its queue.
      stream->DoHostCallback([stream, ok] { ok->set_value(stream->ok()); })
          .IgnoreError();
    }
  }
  bool all_ok = true;
  for (std::future<bool>& ok : results) all_ok &= ok.get();
  return all_ok;
}

HostStream::HostStream(StreamExecutor* parent, StreamSet& siblings)
    : Stream(parent),
      siblings_(siblings),
      worker_([this](const std::stop_token& stop) { Serve(stop); }) {
  const std::scoped_lock lock(siblings_.mutex);
  siblings_.streams.insert(this);
}

HostStream::~HostStream() {
  TimeReached(*this).wait();
  const std::scoped_lock lock(siblings_.mutex);
  siblings_.streams.erase(this);
}

void HostStream::Serve(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!work_queued_.wait(lock, stop, [this] { return !queue_.empty(); })) {
      return;
    }
    const std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
  }
}

absl::Status HostStream::DoHostCallback(std::function<void()> callback) {
  if (callback == nullptr) return Invalid("the callback is null");
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(callback));
  work_queued_.notify_one();
  return absl::OkStatus();
}

void HostStream::Report(const absl::Status& result) {
  const std::scoped_lock lock(mutex_);
  status_.Update(result);
}

bool HostStream::ok() const {
  const std::scoped_lock lock(mutex_);
  return status_.ok();
}

absl::Status HostStream::BlockHostUntilDone() {
  TimeReached(*this).wait();
  const std::scoped_lock lock(mutex_);
  return status_;
}

absl::Status HostStream::RecordEvent(Event* event) {
  ASSIGN_OR_RETURN(HostEvent* const host_event, AsHostEvent(event));
  const auto reached = std::make_shared<std::promise<void>>();
  host_event->reached = reached->get_future();
  return DoHostCallback([reached] { reached->set_value(); });
}

absl::Status HostStream::WaitFor(Event* event) {
  ASSIGN_OR_RETURN(const HostEvent* const host_event, AsHostEvent(event));
  if (!host_event->reached.valid()) return absl::OkStatus();
  return DoHostCallback([reached = host_event->reached] { reached.wait(); });
}

absl::StatusOr<std::unique_ptr<EventBasedTimer>>
HostStream::CreateEventBasedTimer(bool use_delay_kernel) {
  return std::make_unique<HostTimer>(*this, use_delay_kernel);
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
  return DoHostCallback(
      [code = static_cast<const HostKernel&>(kernel).code, dimensions, args] {
        for (int64_t block = 0; block < dimensions.blocks; ++block) {
          code(block, args);
        }
      });
}

}  // namespace sednn::host
