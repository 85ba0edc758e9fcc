#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace sednn {

// A point in a stream. An event that was never recorded is complete.
class Event {
 public:
  enum class Status : uint8_t { kUnknown, kError, kPending, kComplete };

  virtual ~Event() = default;

  // Never blocks.
  virtual Status PollForStatus() = 0;
};

// Measures the work queued on a stream after the timer's creation.
class EventBasedTimer {
 public:
  virtual ~EventBasedTimer() = default;

  // Stops the timer and waits for the stream to get there. Works once.
  absl::StatusOr<absl::Duration> GetElapsedDuration() {
    if (stopped_) return absl::FailedPreconditionError("the timer was read");
    stopped_ = true;
    return Stop();
  }

 private:
  virtual absl::StatusOr<absl::Duration> Stop() = 0;

  bool stopped_ = false;
};

}  // namespace sednn
