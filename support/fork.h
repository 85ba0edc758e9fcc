// A child of `fork` has its parent's memory, but only the thread that forked.
// Locks that other threads held stay locked there for ever.
#pragma once

#include <atomic>
#include <memory>

namespace sednn {

// A number that is constant in a process, and greater in its forked children.
int ForkGeneration();

// While one lives, a fork on another thread waits, for five seconds at most. It
// is for code that takes process-wide locks, such as those of static variables
// on their first use, which a child would need again.
class DelayForks {
 public:
  DelayForks();
  DelayForks(const DelayForks&) = delete;
  DelayForks& operator=(const DelayForks&) = delete;
  ~DelayForks();

 private:
  bool outer_;
};

// Suspends this thread's `DelayForks`, at a place where it holds no such lock.
class AllowForks {
 public:
  AllowForks();
  AllowForks(const AllowForks&) = delete;
  AllowForks& operator=(const AllowForks&) = delete;
  ~AllowForks();

 private:
  bool outer_;
};

// Holds an object that owns threads or locks. A forked child neither uses nor
// destroys its parent's, and makes its own on first use. Thread-safe.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (IsOwn(slot_)) delete slot_.load();
  }

  // `make(inherited)` gives a `unique_ptr` to a new T. `inherited` is the
  // parent's, or null; only its atomics may be read.
  template <typename Make>
  T& Get(Make make) const {
    Slot* slot = slot_;
    if (IsOwn(slot)) return *slot->object;
    auto made = std::make_unique<Slot>(
        Slot{ForkGeneration(), make(slot ? slot->object.get() : nullptr)});
    if (slot_.compare_exchange_strong(slot, made.get())) slot = made.release();
    return *slot->object;
  }

  // Null if this process has made none.
  T* Find() const {
    Slot* const slot = slot_;
    return IsOwn(slot) ? slot->object.get() : nullptr;
  }

 private:
  struct Slot {
    int generation;
    std::unique_ptr<T> object;
  };

  static bool IsOwn(const Slot* slot) {
    return slot != nullptr && slot->generation == ForkGeneration();
  }

  mutable std::atomic<Slot*> slot_ = nullptr;
};

}  // namespace sednn
