// Lets queued work and CUDA graphs keep Python's objects alive.
#include <pthread.h>

#include <atomic>
#include <thread>

#include "dnn/compiler/target.h"
#include "python/native/bindings.h"
#include "python/native/handles.h"

namespace sednn::python {
namespace {

// A thread that waits for the GIL as the interpreter ends is never woken. So
// the interpreter first waits for those that do, and later ones drop nothing.
std::atomic<bool> ending = false;
std::atomic<int> dropping = 0;

void Drop(nb::handle object) {
  ++dropping;
  if (!ending) {
    const WithGil held;
    object.dec_ref();
  }
  --dropping;
}

void StopDropping() {
  ending = true;
  const nb::gil_scoped_release released;
  while (dropping > 0) std::this_thread::yield();
}

void HoldDuringCapture(const Device& device, uintptr_t stream,
                       nb::handle object) {
  if (device.dnn->target().device.compute_capability == 0) return;
  const auto wrapped = Unwrap(ExecutorOf(device).WrapStream(ToPointer(stream)));
  if (wrapped->IsCapturing()) Unwrap(wrapped->KeepAlive(Hold(object)));
}

}  // namespace

std::shared_ptr<const void> Hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) { Drop(held); }};
}

void DefineLifetimes(nb::module_& module) {
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function(StopDropping));
  // A forked child has none of the threads that were counted.
  pthread_atfork(nullptr, nullptr, [] { dropping = 0; });
  module.def("hold_during_capture", HoldDuringCapture, "device"_a, "stream"_a,
             "object"_a,
             "If the stream is being captured, its CUDA graph keeps `object` "
             "alive.");
}

}  // namespace sednn::python
