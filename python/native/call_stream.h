// The stream that one call from Python runs on.
#pragma once

#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "python/native/bindings.h"
#include "python/native/handles.h"

namespace sednn::python {

// Its methods raise, and all but `Finish` and `Run` need the GIL.
class CallStream {
 public:
  // Without `stream`, it takes the current one of the framework of `first`, an
  // array, which may be null.
  CallStream(const Device& device, std::optional<uintptr_t> stream,
             nb::handle first);
  CallStream(const CallStream&) = delete;
  CallStream& operator=(const CallStream&) = delete;
  ~CallStream();

  // The call waits for what the current stream of the array's framework holds.
  // Unless the caller has named a stream, that one also waits for the call.
  void Join(nb::handle array) {
    if (native_ && !array.type().is(last_type_)) JoinFramework(array);
  }

  Stream& get() const { return *stream_; }
  bool is_named() const { return is_named_; }
  // The `cudaStream_t`, on a GPU.
  std::optional<uintptr_t> native() const { return native_; }

  // Without the GIL. On the host they wait, as nobody else can.
  absl::Status Finish(absl::Status queued) const;
  // Calls `enqueue` first. If `may_stop`, Ctrl-C cuts the host's work short,
  // and is thrown as Python's exception.
  absl::Status Run(absl::FunctionRef<absl::Status()> enqueue,
                   bool may_stop) const;

 private:
  void JoinFramework(nb::handle array);

  bool is_named_;
  std::optional<uintptr_t> native_;
  std::unique_ptr<Stream> wrapped_;
  Stream* stream_ = nullptr;
  nb::handle last_type_;
  absl::InlinedVector<std::unique_ptr<Stream>, 2> joined_;
};

// Each thread has its own, so that threads run at once.
absl::StatusOr<Stream*> HostStreamOfThread(StreamExecutor& host);

// Raises for a GPU in the forked child of a process that has used one.
void CheckUsableInProcess(const Device& device);

// Whether this is the main thread, where alone Python handles signals.
bool HandlesSignals();

}  // namespace sednn::python
