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
#include <vector>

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
  // Tasks that have not started.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  Progress(int64_t count, int64_t share_count)
      : shares(share_count), unfinished(count) {
    for (int64_t i = 0; i < share_count; ++i) {
      shares[i].next = count * i / share_count;
      shares[i].end = count * (i + 1) / share_count;
    }
  }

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

  std::vector<Share> shares;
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

  // From 1 for its own threads, and 0 for any other.
  int NumberOfThisThread() const { return threads().CurrentThreadId() + 1; }

  // Asks `helpers` of the threads to call `work` with their numbers.
  void Post(int64_t helpers, const std::function<void(int)>& work) {
    const int64_t own = ++begun;
    for (int64_t i = 0; i < helpers; ++i) {
      threads().Schedule([this, own, work] {
        work(NumberOfThisThread());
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
  const int64_t helpers =
      workers_ && count > 1 ? std::min<int64_t>(workers_->count, count - 1) : 0;
  const auto progress =
      std::make_shared<Progress>(count, skips_tasks ? helpers + 1 : 1);
  // A worker that starts after the return finds no index and skips `task`.
  const auto work = [progress, task, skips = skips_tasks](int thread) {
    const auto* const outer = std::exchange(skips_tasks, skips);
    // For a long task to ask. The caller keeps its own, which may set the flag.
    std::optional<CancellationScope> scope;
    if (skips != outer) scope.emplace([skips] { return skips->load(); });
    std::vector<Progress::Share>& shares = progress->shares;
    int64_t finished = 0;
    for (size_t n = 0; n < shares.size(); ++n) {
      auto& [next, end] = shares[(thread + n) % shares.size()];
      for (int64_t i = next++; i < end; i = next++, ++finished) {
        if (skips != nullptr && (*skips || !CheckCancelled().ok())) {
          finished += end - std::min(next.exchange(end), end);
        } else {
          // Other loops than a stream's call libraries that have locks.
          std::optional<DelayForks> delay;
          if (skips == nullptr) delay.emplace();
          task(i);
        }
      }
    }
    skips_tasks = outer;
    progress->Finish(finished);
  };
  const AllowForks between_tasks;
  if (helpers > 0) workers_->Post(helpers, work);
  work(helpers > 0 ? workers_->NumberOfThisThread() : 0);
  progress->Wait();
}

}  // namespace sednn
