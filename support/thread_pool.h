#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace sednn {

// The number of cores that this process may run on.
int AvailableCores();

// Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(int threads = AvailableCores());
  ~ThreadPool();

  // Calls `task(i)` for each i in [0, count), starting in that order, and
  // returns when all are done. The caller works too, so calls may nest.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) const;

 private:
  struct Workers;
  std::unique_ptr<Workers> workers_;
};

}  // namespace sednn
