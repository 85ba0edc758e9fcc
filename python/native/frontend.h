// What the files that bind `sednn.frontend` share.
#pragma once

#include "frontend/core/launcher.h"
#include "python/native/callbacks.h"

namespace sednn::python {

// Raises again what is being caught: an `InvalidArgumentError` as the
// frontend's `UsageError`.
[[noreturn]] void RaiseAsUsage(const nb::python_error& error);

template <typename Function>
auto WithUsageErrors(Function function) {
  try {
    return function();
  } catch (const nb::python_error& error) {
    RaiseAsUsage(error);
  }
}

// A built plan of a `pygraph`.
struct LauncherHandle {
  std::shared_ptr<Device> device;
  std::shared_ptr<Callbacks> callbacks;
  std::shared_ptr<frontend::Launcher> launcher;
};

void DefineFrontendTensors(nb::module_& module);
void DefineFrontendLauncher(nb::module_& module);

}  // namespace sednn::python
