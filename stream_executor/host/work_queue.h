#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace sednn::host {

class WorkQueue;

// The live queues of an executor.
struct QueueSet {
  // Waits for the work that all of them hold now, while queues may come and
  // go. False if one has failed.
  bool Synchronize();

  std::mutex mutex;
  std::set<WorkQueue*> queues;
};

// A thread that runs tasks in order. Thread-safe.
class WorkQueue {
 public:
  WorkQueue(QueueSet& siblings, absl::Status status);
  // Finishes the queued work first.
  ~WorkQueue();

  void Push(std::function<void()> work);
  // For a task that only tells a waiter how far the queue has come.
  void Mark(std::function<void()> mark) { Append({std::move(mark), false}); }
  // Holds `owner` until the work so far is done.
  void Hold(const std::shared_ptr<const void>& owner);

  // Waits for the tasks so far.
  void Wait();

  // As `HostStream::RunOnThisThread`.
  absl::Status RunOnThisThread(absl::FunctionRef<absl::Status()> enqueue,
                               absl::FunctionRef<bool()> give_up);

  // Keeps the first error.
  void Report(const absl::Status& result);
  absl::Status status() const;

  // Whether all work so far is done, with no error. It takes no lock.
  bool IsSettled() const { return unfinished_ == 0 && !failed_; }

 private:
  struct Task {
    std::function<void()> run;
    bool is_work;
  };

  void Append(Task task);
  void Serve();

  QueueSet& siblings_;
  std::atomic<int64_t> unfinished_ = 0;
  std::atomic<bool> failed_;
  std::atomic<bool> abandoned_ = false;  // All later work is dropped.
  mutable std::mutex mutex_;
  absl::Status status_;
  std::deque<Task> tasks_;
  int64_t appended_ = 0;
  int64_t done_ = 0;
  int64_t awaited_ = INT64_MAX;  // The least `done_` that somebody waits for.
  bool stopping_ = false;
  std::condition_variable queued_;
  std::condition_variable reached_;
  std::thread worker_;  // Last, so that it starts when the rest exists.
};

}  // namespace sednn::host
