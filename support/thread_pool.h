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

  // Calls `task(i)` for each i in [0, count), starting in that order, and
  // returns when all are done. The caller works too, so calls may nest.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) const;

  // For work whose results will be thrown away: once `flag` is set, the loops
  // of the calling thread, and those nested in them, start no more tasks.
  static void SkipTasksOnce(const std::atomic<bool>* flag);

 private:
  struct Workers;
  std::unique_ptr<Workers> workers_;
};

}  // namespace sednn
