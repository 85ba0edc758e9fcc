#include "support/fork.h"

#include <pthread.h>

#include <chrono>
#include <thread>
#include <utility>

namespace sednn {
namespace {

int generation = 0;  // A child changes it while it has only one thread.

// There is no lock here, since a child could not release it.
std::atomic<int> forks_begun = 0;
std::atomic<int> delaying_threads = 0;
thread_local bool this_thread_delays = false;

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

// Gives the previous setting.
bool SetDelaying(bool delays) {
  const bool before = std::exchange(this_thread_delays, delays);
  if (before && !delays) --delaying_threads;
  if (before || !delays) return before;
  for (++delaying_threads; forks_begun > 0; ++delaying_threads) {
    --delaying_threads;
    while (forks_begun > 0) Nap();
  }
  return before;
}

// The wait has an end because a delaying thread may itself wait for a lock that
// this one holds, such as Python's.
void BeforeFork() {
  ++forks_begun;
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (delaying_threads > static_cast<int>(this_thread_delays) &&
         std::chrono::steady_clock::now() < end)
    Nap();
}

void InChild() {
  ++generation;
  forks_begun = 0;
  delaying_threads = static_cast<int>(this_thread_delays);
}

// When the library is loaded, so that no fork can interrupt it.
[[gnu::constructor]] void WatchForks() {
  pthread_atfork(BeforeFork, [] { --forks_begun; }, InChild);
}

}  // namespace

int ForkGeneration() { return generation; }

DelayForks::DelayForks() : outer_(SetDelaying(true)) {}
DelayForks::~DelayForks() { SetDelaying(outer_); }

AllowForks::AllowForks() : outer_(SetDelaying(false)) {}
AllowForks::~AllowForks() { SetDelaying(outer_); }

}  // namespace sednn
