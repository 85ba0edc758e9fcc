#include "python/native/call_stream.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "dnn/compiler/target.h"
#include "python/native/arrays.h"
#include "stream_executor/host/host_stream.h"
#include "support/fork.h"
#include "support/status.h"

namespace sednn::python {
namespace {

thread_local std::unique_ptr<Stream> stream_of_thread;

// Runs Python's signal handlers, and gives what they raise, if anything.
std::exception_ptr RunSignalHandlers() {
  if (!HandlesSignals()) return nullptr;
  // A handler that calls sednn gets another stream.
  std::unique_ptr<Stream> busy = std::move(stream_of_thread);
  const absl::Cleanup restore = [&] { stream_of_thread = std::move(busy); };
  const WithGil held;
  if (PyErr_CheckSignals() == 0) return nullptr;
  return std::make_exception_ptr(nb::python_error());
}

}  // namespace

bool HandlesSignals() { return syscall(SYS_gettid) == getpid(); }

absl::StatusOr<Stream*> HostStreamOfThread(StreamExecutor& host) {
  if (stream_of_thread == nullptr || !stream_of_thread->ok()) {
    ASSIGN_OR_RETURN(stream_of_thread, host.CreateStream());
  }
  return stream_of_thread.get();
}

void CheckUsableInProcess(const Device& device) {
  const Target& target = device.dnn->target();
  if (target.executor == nullptr || target.device.compute_capability == 0)
    return;
  static const int first_user = ForkGeneration();
  if (first_user == ForkGeneration()) return;
  Raise(absl::FailedPreconditionError(absl::StrCat(
      device.name,
      " cannot be used here: CUDA does not work in the forked child of a "
      "process that has used it; start processes with spawn or forkserver")));
}

CallStream::CallStream(const Device& device, std::optional<uintptr_t> stream,
                       nb::handle first)
    : is_named_(stream.has_value()) {
  const Target& target = device.dnn->target();
  if (target.executor == nullptr) {
    Raise(absl::FailedPreconditionError(absl::StrCat(
        "nothing runs on ", device.label, "; save it, and load it on a GPU")));
  }
  if (target.device.compute_capability == 0) {
    if (stream.value_or(0) != 0) Raise(Invalid("the host has no CUDA streams"));
    stream_ = Unwrap(HostStreamOfThread(*target.executor));
    return;
  }
  CheckUsableInProcess(device);
  if (!stream && first.is_valid()) {
    stream = CurrentStreamOf(first, target.executor->device_ordinal());
    last_type_ = first.type();
  }
  native_ = stream.value_or(0);
  wrapped_ = Unwrap(target.executor->WrapStream(ToPointer(*native_)));
  stream_ = wrapped_.get();
}

// It can fail only on a broken device or capture, which the next call reports.
CallStream::~CallStream() {
  if (is_named_) return;
  for (const auto& other : joined_) other->WaitFor(stream_).IgnoreError();
}

void CallStream::JoinFramework(nb::handle array) {
  last_type_ = array.type();
  StreamExecutor& executor = *stream_->parent();
  const std::optional<uintptr_t> current =
      CurrentStreamOf(array, executor.device_ordinal());
  if (!current || current == native_) return;
  for (const auto& other : joined_) {
    if (other->native_handle() == ToPointer(*current)) return;
  }
  auto other = Unwrap(executor.WrapStream(ToPointer(*current)));
  // The default stream is never captured, and asking it may be an error.
  const bool is_capturing = native_ != 0 && stream_->IsCapturing();
  const bool other_is_capturing = *current != 0 && other->IsCapturing();
  // CUDA lets a capture wait for nothing outside it. Waiting for a capture
  // joins it, which must then wait for the call in turn.
  if (is_capturing != other_is_capturing && (is_capturing || is_named_)) return;
  Unwrap(
      WithContext("cannot wait for the current stream of an array's framework",
                  stream_->WaitFor(other.get())));
  joined_.push_back(std::move(other));
}

absl::Status CallStream::Finish(absl::Status queued) const {
  if (!native_) queued.Update(stream_->BlockHostUntilDone());
  return queued;
}

absl::Status CallStream::Run(absl::FunctionRef<absl::Status()> enqueue,
                             bool may_stop) const {
  if (native_) return enqueue();
  std::exception_ptr raised;
  const absl::Status status =
      static_cast<host::HostStream*>(stream_)->RunOnThisThread(enqueue, [&] {
        return may_stop && (raised = RunSignalHandlers()) != nullptr;
      });
  if (raised) std::rethrow_exception(raised);
  return status;
}

}  // namespace sednn::python
