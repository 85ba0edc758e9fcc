#include "stream_executor/host/work_queue.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "support/cancellation.h"
#include "support/fork.h"
#include "support/thread_pool.h"

namespace sednn::host {
namespace {

// The queue whose work this thread runs as it pushes it.
thread_local WorkQueue* served_here = nullptr;

// Whether `queue` is free of errors when it gets to the end of what it holds.
std::future<bool> Outcome(WorkQueue& queue) {
  const auto ok = std::make_shared<std::promise<bool>>();
  std::future<bool> result = ok->get_future();
  queue.Mark([&queue, ok] { ok->set_value(queue.status().ok()); });
  return result;
}

}  // namespace

bool QueueSet::Synchronize() {
  std::vector<std::future<bool>> results;
  {
    const std::scoped_lock lock(mutex);
    results.reserve(queues.size());
    // A queue that is being destroyed still runs all of its tasks.
    for (WorkQueue* const queue : queues) results.push_back(Outcome(*queue));
  }
  const AllowForks allow;
  bool all_ok = true;
  for (std::future<bool>& ok : results) all_ok &= ok.get();
  return all_ok;
}

WorkQueue::WorkQueue(QueueSet& siblings, absl::Status status)
    : siblings_(siblings),
      failed_(!status.ok()),
      status_(std::move(status)),
      worker_([this] { Serve(); }) {
  const std::scoped_lock lock(siblings_.mutex);
  siblings_.queues.insert(this);
}

WorkQueue::~WorkQueue() {
  Wait();
  {
    const std::scoped_lock lock(siblings_.mutex, mutex_);
    siblings_.queues.erase(this);
    stopping_ = true;
  }
  queued_.notify_one();
  worker_.join();
}

void WorkQueue::Push(std::function<void()> work) {
  if (served_here != this) return Append({std::move(work), true});
  if (!abandoned_ && CheckCancelled().ok()) work();
}

// Switches between threads are most of a short call's cost. So a thread is
// woken only when it has something to do, and with the lock free.
void WorkQueue::Append(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    if (task.is_work) ++unfinished_;
    ++appended_;
    tasks_.push_back(std::move(task));
  }
  queued_.notify_one();
}

void WorkQueue::Hold(const std::shared_ptr<const void>& owner) {
  const std::scoped_lock lock(mutex_);
  if (done_ == appended_) return;
  ++appended_;
  tasks_.push_back({[held = owner]() mutable { held.reset(); }, false});
}

void WorkQueue::Wait() {
  const AllowForks allow;
  std::unique_lock lock(mutex_);
  reached_.wait(lock, [this, end = appended_] {
    if (done_ < end) awaited_ = std::min(awaited_, end);
    return done_ >= end;
  });
}

absl::Status WorkQueue::RunOnThisThread(
    absl::FunctionRef<absl::Status()> enqueue,
    absl::FunctionRef<bool()> give_up) {
  Wait();
  const auto serve = [](WorkQueue* queue) {
    ThreadPool::SkipTasksOnce(queue ? &queue->abandoned_ : nullptr);
    return std::exchange(served_here, queue);
  };
  const absl::Cleanup restore = [&, outer = serve(this)] { serve(outer); };
  const CancellationScope scope([&] {
    serve(nullptr);  // What the callback does is no part of the work.
    if (give_up()) {
      Report(absl::CancelledError("the stream's work was abandoned"));
      abandoned_ = true;
    }
    serve(this);
    return abandoned_.load();
  });
  const absl::Status queued = enqueue();
  Wait();
  return queued.ok() ? status() : queued;
}

void WorkQueue::Serve() {
  ThreadPool::SkipTasksOnce(&abandoned_);
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    {
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      if (!task.is_work || !abandoned_) task.run();
      if (task.is_work) --unfinished_;
    }
    lock.lock();
    if (++done_ < awaited_) continue;
    awaited_ = INT64_MAX;
    lock.unlock();
    reached_.notify_all();
    lock.lock();
  }
}

void WorkQueue::Report(const absl::Status& result) {
  if (result.ok()) return;
  failed_ = true;
  const std::scoped_lock lock(mutex_);
  status_.Update(result);
}

absl::Status WorkQueue::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

}  // namespace sednn::host
