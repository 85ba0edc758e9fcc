#include "support/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "Eigen/ThreadPool"
#include "support/cancellation.h"
#include "support/fork.h"

namespace sednn {
namespace {

thread_local const std::atomic<bool>* skips_tasks = nullptr;

// A thread that sleeps is often woken on the core of the one that wakes it, and
// the two then take turns. So it first waits awake, and gives way to any other.
void LingerUntil(absl::FunctionRef<bool()> done) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(1);
  while (!done() && Clock::now() < deadline) std::this_thread::yield();
}

// Of one loop.
struct Progress {
  explicit Progress(int64_t count) : unfinished(count) {}

  void Finish(int64_t tasks) {
    if (unfinished.fetch_sub(tasks) != tasks) return;
    const std::scoped_lock lock(mutex);
    finished.notify_one();
  }

  // It goes on asking, since Python notices Ctrl-C only on this thread.
  void Wait() {
    LingerUntil([this] { return unfinished == 0; });
    while (unfinished > 0) {
      CheckCancelled().IgnoreError();  // The tasks report it.
      std::unique_lock lock(mutex);
      finished.wait_for(lock, std::chrono::milliseconds(50),
                        [this] { return unfinished == 0; });
    }
  }

  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> unfinished;
  std::mutex mutex;
  std::condition_variable finished;
};

}  // namespace

int AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 1;
  return CPU_COUNT(&cores);
}

struct ThreadPool::Workers {
  explicit Workers(int count) : count(count) {}

  Eigen::ThreadPool& threads() const {
    return started.Get([this](const Eigen::ThreadPool*) {
      return std::make_unique<Eigen::ThreadPool>(count,
                                                 /*allow_spinning=*/false);
    });
  }

  // Asks `helpers` of the threads to call `work`.
  void Post(int64_t helpers, const std::function<void()>& work) {
    const int64_t own = ++begun;
    for (int64_t i = 0; i < helpers; ++i) {
      threads().Schedule([this, own, work] {
        work();
        LingerUntil([&] { return posted > own; });
      });
    }
    ++posted;
  }

  int count;
  std::atomic<int64_t> begun = 0;  // Calls of `Post`.
  std::atomic<int64_t> posted = 0;
  PerProcess<Eigen::ThreadPool> started;
};

ThreadPool::ThreadPool(int threads)
    : workers_(threads > 1 ? std::make_unique<Workers>(threads - 1) : nullptr) {
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::SkipTasksOnce(const std::atomic<bool>* flag) {
  skips_tasks = flag;
}

void ThreadPool::ParallelFor(int64_t count,
                             absl::FunctionRef<void(int64_t)> task) const {
  // A worker that starts after the return finds no index and skips `task`.
  const auto progress = std::make_shared<Progress>(count);
  const auto work = [progress, count, task, skips = skips_tasks] {
    const auto* const outer = std::exchange(skips_tasks, skips);
    std::optional<CancellationScope> scope;  // For a long task to ask.
    if (skips != nullptr) scope.emplace([skips] { return skips->load(); });
    for (int64_t i = progress->next++; i < count; i = progress->next++) {
      int64_t finished = 1;
      if (skips != nullptr && *skips) {
        finished += count - std::min(progress->next.exchange(count), count);
      } else {
        // Other loops than a stream's call libraries with locks of their own.
        std::optional<DelayForks> delay;
        if (skips == nullptr) delay.emplace();
        task(i);
      }
      progress->Finish(finished);
    }
    skips_tasks = outer;
  };
  const AllowForks between_tasks;
  if (workers_ && count > 1)
    workers_->Post(std::min<int64_t>(workers_->count, count - 1), work);
  work();
  progress->Wait();
}

}  // namespace sednn
