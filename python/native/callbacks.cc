#include "python/native/callbacks.h"

#include "dnn/compiler/program/program.h"
#include "python/native/call.h"
#include "support/fork.h"
#include "support/status.h"

namespace sednn::python {

Callbacks::Callbacks(std::shared_ptr<Device> device, const Options& options)
    : device_(std::move(device)),
      progress_(options.python_progress),
      allocator_(options.python_allocator) {}

Callbacks::~Callbacks() {
  const WithGil held;
  progress_.reset();
  allocator_.reset();
}

template <typename Function>
void Callbacks::CallPython(Function function) {
  const WithGil held;
  if (failed_) return;
  try {
    function();
  } catch (...) {
    exception_ = std::current_exception();
    failed_ = true;
  }
}

absl::StatusOr<DeviceBuffer> Callbacks::Allocate(uint64_t bytes) {
  if (bytes == 0) return DeviceBuffer();
  absl::StatusOr<DeviceBuffer> buffer = absl::CancelledError("it failed");
  CallPython([&] {
    nb::object made;
    try {
      made = allocator_(bytes + kWorkspaceAlignment - 1);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_MemoryError)) throw;
      buffer = absl::ResourceExhaustedError(
          absl::StrCat("the allocator has no ", bytes, " bytes"));
      return;
    }
    const auto checked = [&]() -> absl::StatusOr<DeviceAddressBase> {
      ASSIGN_OR_RETURN(const Array array, Array::Of(made));
      RETURN_IF_ERROR(CheckDevice(array, *device_));
      ASSIGN_OR_RETURN(const DeviceAddressBase memory, array.memory());
      if (array.read_only() || AlignForWorkspace(memory).size() < bytes)
        return Invalid("is read-only, or too short");
      return DeviceAddressBase(AlignForWorkspace(memory).opaque(), bytes);
    };
    const DeviceAddressBase memory =
        Unwrap(WithContext("the allocator's result", checked()));
    buffer = DeviceBuffer(
        memory, [owner = Hold(made)](void*) mutable { owner.reset(); });
  });
  return buffer;
}

void Callbacks::CheckNotForked() const {
  CheckUsableInProcess(*device_);
  if (const int holder = running_in_;
      holder != kNone && holder != ForkGeneration()) {
    Raise(absl::FailedPreconditionError(
        "another thread was using these plans when the process forked; "
        "make them again"));
  }
}

std::unique_lock<std::mutex> Callbacks::TakeTurn() {
  const AllowForks allow;  // The call before may itself be waiting for a fork.
  std::unique_lock lock(running_);
  running_in_ = ForkGeneration();
  return lock;
}

bool Callbacks::IsCancelled() {
  // Taking the GIL costs milliseconds while another thread runs Python, which
  // `CheckCancelled` makes bearable by asking seldom.
  if (std::this_thread::get_id() == caller_ && HandlesSignals()) {
    CallPython([] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
  }
  return failed_;
}

CompileOptions Callbacks::Attach(CompileOptions options) {
  const std::shared_ptr<Callbacks> self = shared_from_this();
  options.cancelled = [self] { return self->IsCancelled(); };
  if (!progress_.is_none()) {
    options.progress = [self](int done, int total) {
      self->CallPython([&] { self->progress_(done, total); });
    };
  }
  if (!allocator_.is_none())
    options.allocator = [self](uint64_t size) { return self->Allocate(size); };
  return options;
}

}  // namespace sednn::python
