#include "cuda/runtime/graph_references.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "cuda/runtime/cuda_status.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

using Reference = std::shared_ptr<const void>;

// CUDA says that a graph has ended in a callback which may not call CUDA, as
// dropping a reference may. So this drops them on a thread of its own.
class Reaper {
 public:
  static Reaper& Instance() {
    static auto* const reaper = new Reaper;
    return *reaper;
  }

  void Drop(Reference reference) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(reference));
    changed_.notify_all();
  }

 private:
  Reaper() {
    std::thread([this] { Work(); }).detach();
    // It runs before the handlers of CUDA's libraries, which were loaded first.
    std::atexit([] { Instance().Stop(); });
  }

  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return stopped_ || !waiting_.empty(); });
      if (stopped_) return;
      Reference next = std::move(waiting_.front());
      waiting_.pop_front();
      busy_ = true;
      lock.unlock();
      next.reset();
      lock.lock();
      busy_ = false;
      changed_.notify_all();
    }
  }

  // What still waits is left to the end of the process.
  void Stop() {
    if (getpid() != process_) return;  // A forked child has no such thread.
    std::unique_lock lock(mutex_);
    stopped_ = true;
    changed_.wait(lock, [&] { return !busy_; });
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Reference> waiting_;
  bool busy_ = false;
  bool stopped_ = false;
};

}  // namespace

absl::Status AddReference(cudaGraph_t graph, Reference owner) {
  Reaper::Instance();
  auto held = std::make_unique<Reference>(std::move(owner));
  const cudaHostFn_t ended = [](void* pointer) {
    const std::unique_ptr<Reference> freed(static_cast<Reference*>(pointer));
    Reaper::Instance().Drop(std::move(*freed));
  };
  cudaUserObject_t object = nullptr;
  RETURN_IF_ERROR(CUDA_CALL(cudaUserObjectCreate, &object, held.get(), ended, 1,
                            cudaUserObjectNoDestructorSync));
  std::ignore = held.release();
  absl::Status status =
      CUDA_CALL(cudaGraphRetainUserObject, graph, object, 1, 0);
  status.Update(CUDA_CALL(cudaUserObjectRelease, object, 1));
  return status;
}

}  // namespace sednn::gpu
