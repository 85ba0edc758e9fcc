#include "support/cancellation.h"

#include <utility>

namespace sednn {
namespace {

using Clock = std::chrono::steady_clock;

// An answer may be costly: Python's has to wait for the interpreter's lock.
constexpr std::chrono::milliseconds kInterval{20};

thread_local CancellationScope* innermost = nullptr;

}  // namespace

CancellationScope::CancellationScope(std::function<bool()> cancelled)
    : ask_(std::move(cancelled)),
      outer_(std::exchange(innermost, this)),
      next_question_(Clock::now() + kInterval) {}

CancellationScope::~CancellationScope() { innermost = outer_; }

absl::Status CheckCancelled() {
  CancellationScope* const scope = innermost;
  if (scope == nullptr || !scope->ask_) return absl::OkStatus();
  if (!scope->cancelled_ && Clock::now() >= scope->next_question_) {
    innermost = nullptr;  // What the callback does is no part of the work.
    scope->cancelled_ = scope->ask_();
    innermost = scope;
    scope->next_question_ = Clock::now() + kInterval;
  }
  return scope->cancelled_
             ? absl::CancelledError("the compilation was cancelled")
             : absl::OkStatus();
}

}  // namespace sednn
