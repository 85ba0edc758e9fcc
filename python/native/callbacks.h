#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "python/native/bindings.h"
#include "python/native/handles.h"

namespace sednn::python {

// What Python's options hold: `CompileOptions`, and two callables or None.
struct Options : CompileOptions {
  nb::object python_progress = nb::none();
  nb::object python_allocator = nb::none();
};

// Lets work that runs without the GIL call Python, and be stopped by Ctrl-C.
// The first exception cancels the work, and is raised when it has returned.
class Callbacks : public std::enable_shared_from_this<Callbacks> {
 public:
  Callbacks(std::shared_ptr<Device> device, const Options& options);
  ~Callbacks();

  // The options, with callbacks that keep this object alive.
  CompileOptions Attach(CompileOptions options);

  // Runs `work` without the GIL, one call at a time, and unwraps its result.
  template <typename Work>
  auto Run(Work work) {
    CheckNotForked();
    auto result = WithoutGil([&] {
      const std::unique_lock lock = TakeTurn();
      const absl::Cleanup ended = [this] { running_in_ = kNone; };
      caller_ = std::this_thread::get_id();
      auto result = work();
      failed_ = false;
      return std::pair(std::move(result), std::exchange(exception_, nullptr));
    });
    if (result.second) std::rethrow_exception(result.second);
    return Unwrap(std::move(result.first));
  }

 private:
  template <typename Function>
  void CallPython(Function function);
  absl::StatusOr<DeviceBuffer> Allocate(uint64_t bytes);
  bool IsCancelled();
  void CheckNotForked() const;
  std::unique_lock<std::mutex> TakeTurn();

  std::shared_ptr<Device> device_;
  nb::object progress_;
  nb::object allocator_;
  std::mutex running_;                   // Taken without the GIL.
  std::atomic<int> running_in_ = kNone;  // The generation that holds it.
  std::thread::id caller_;
  std::exception_ptr exception_;
  std::atomic<bool> failed_ = false;
};

}  // namespace sednn::python
