#include "support/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <latch>

#include "Eigen/ThreadPool"

namespace sednn {

int AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 1;
  return CPU_COUNT(&cores);
}

struct ThreadPool::Workers : Eigen::ThreadPool {
  explicit Workers(int count)
      : Eigen::ThreadPoolTempl<Eigen::StlThreadEnvironment>(
            count, /*allow_spinning=*/false) {}
};

ThreadPool::ThreadPool(int threads)
    : workers_(threads > 1 ? std::make_unique<Workers>(threads - 1) : nullptr) {
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::ParallelFor(int64_t count,
                             absl::FunctionRef<void(int64_t)> task) const {
  struct Progress {
    explicit Progress(int64_t count) : unfinished(count) {}
    std::atomic<int64_t> next = 0;
    std::latch unfinished;
  };
  // A worker that starts after the return finds no index and skips `task`.
  const auto progress = std::make_shared<Progress>(count);
  const auto work = [progress, count, task] {
    for (int64_t i = progress->next++; i < count; i = progress->next++) {
      task(i);
      progress->unfinished.count_down();
    }
  };
  const int64_t helpers =
      workers_ ? std::min<int64_t>(workers_->NumThreads(), count - 1) : 0;
  for (int64_t i = 0; i < helpers; ++i) workers_->Schedule(work);
  work();
  progress->unfinished.wait();
}

}  // namespace sednn
