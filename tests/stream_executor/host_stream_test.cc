#include "stream_executor/host/host_stream.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "stream_executor/host/host_platform.h"
#include "support/thread_pool.h"
#include "tests/harness/harness.h"

namespace sednn::host {
namespace {

StreamExecutor& Host() {
  return *GetHostPlatform().ExecutorForDevice(0).value();
}

bool HoldsInAChild(absl::FunctionRef<bool()> claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);  // It ends a child that hangs.
    _exit(claim() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(HostStreamTest, AForkedChildUsesAndDestroysItsParentsStreamAndPool) {
  auto stream = Host().CreateStream().value();
  auto pool = std::make_unique<ThreadPool>(3);
  const auto sums = [&] {
    std::atomic<int64_t> sum = 0;
    const absl::Status queued = stream->DoHostCallback(
        [&] { pool->ParallelFor(100, [&](int64_t i) { sum += i; }); });
    return queued.ok() && stream->BlockHostUntilDone().ok() && sum == 4950;
  };
  const auto destroys = [&] {
    stream.reset();
    pool.reset();
    return true;
  };
  ASSERT_TRUE(sums());
  EXPECT_TRUE(HoldsInAChild([&] { return sums() && destroys(); }));
  EXPECT_TRUE(HoldsInAChild(destroys));
}

TEST(HostStreamTest, WorkThatAForkLeftBehindIsAnErrorInTheChild) {
  const auto stream = Host().CreateStream().value();
  const auto event = Host().CreateEvent().value();
  std::promise<void> release;
  ASSERT_OK(stream->DoHostCallback(
      [released = release.get_future().share()] { released.wait(); }));
  ASSERT_OK(stream->RecordEvent(event.get()));
  EXPECT_TRUE(HoldsInAChild([&] {
    return Host().SynchronizeAllActivity() &&
           event->PollForStatus() == Event::Status::kError &&
           !Host().CreateStream().value()->WaitFor(event.get()).ok() &&
           absl::IsFailedPrecondition(stream->BlockHostUntilDone());
  }));
  release.set_value();
  EXPECT_OK(stream->BlockHostUntilDone());
}

TEST(HostStreamTest, WorkOnTheCallingThreadKeepsItsPlaceInTheStream) {
  const StreamSet unlisted;
  HostStream stream(&Host(), unlisted);
  std::vector<bool> were_here;
  const auto note = [&, caller = std::this_thread::get_id()] {
    return stream.DoHostCallback([&were_here, caller] {
      were_here.push_back(std::this_thread::get_id() == caller);
    });
  };
  ASSERT_OK(stream.DoHostCallback(
      [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }));
  ASSERT_OK(note());
  ASSERT_OK(stream.RunOnThisThread(note, [] { return false; }));
  ASSERT_OK(note());
  ASSERT_OK(stream.BlockHostUntilDone());
  EXPECT_EQ(were_here, (std::vector{false, true, false}));
}

TEST(HostStreamTest, GivingUpCutsLoopsShortAndDropsTheRest) {
  const StreamSet unlisted;
  HostStream stream(&Host(), unlisted);
  const ThreadPool pool(2);
  std::atomic<int> tasks = 0;
  bool reached_the_rest = false;
  const auto enqueue = [&] {
    EXPECT_OK(stream.DoHostCallback([&] {
      pool.ParallelFor(200, [&](int64_t) {
        pool.ParallelFor(200, [&](int64_t) {
          ++tasks;
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
      });
    }));
    return stream.DoHostCallback([&] { reached_the_rest = true; });
  };
  EXPECT_ERROR(stream.RunOnThisThread(enqueue, [] { return true; }), kCancelled,
               "abandoned");
  EXPECT_LT(tasks, 200 * 100);
  EXPECT_FALSE(reached_the_rest);
}

}  // namespace
}  // namespace sednn::host
