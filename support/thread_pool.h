#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace sednn {

// The number of cores that this process may run on.
int AvailableCores();

// Thread-safe, and goes on working in a forked child.
class ThreadPool {
 public:
  explicit ThreadPool(int threads = AvailableCores());
  ~ThreadPool();

  // Calls `task(i)` for each i in [0, count), and returns when all are done.
  // The caller works too, so calls may nest. Tasks start in order, except in a
  // stream's work. There each thread begins with the same share of every loop,
  // whose data the last loop left in its cache, and then helps the others.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) const;

  // Makes the loops of the calling thread, and those nested in them, a stream's
  // work. Once `flag` is set they start no more tasks.
  static void SkipTasksOnce(const std::atomic<bool>* flag);

 private:
  struct Workers;
  std::unique_ptr<Workers> workers_;
};

}  // namespace sednn
