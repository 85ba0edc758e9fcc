#include "tests/cuda/emulator/machine.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "absl/log/check.h"

namespace sednn::emulator {

Grid grid;
Index block_index;
Index thread_index;

namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr int kMaxCluster = 8;
constexpr int kMaxOffer = 48;
constexpr int kStackSize = 64 << 10;
// As floats these bytes are NaN.
constexpr char kPoison = -1;

struct Thread {
  void* resume[5];
  bool done;
  alignas(16) char stack[kStackSize];
};

struct Barrier {
  int waiting = 0;
  int generation = 0;
};

struct Warp {
  Barrier barrier;
  // Two buffers take turns, so that one barrier is enough.
  alignas(16) char offers[2][kWarp * kMaxOffer];
};

struct Box {
  unsigned to;
  RowMap map;
  int64_t column;
  int64_t row;
};

struct CopyBarrier {
  int arrivals;
  int missing;
  int64_t bytes = 0;
  unsigned parity = 0;
  std::vector<Box> boxes;
};

struct Block {
  std::vector<std::unique_ptr<Thread>> threads;
  Warp warps[kMaxThreads / kWarp];
  Barrier barrier;
  std::map<unsigned, CopyBarrier> copy_barriers;  // By address.
  // Its shared memory while another block runs.
  std::vector<char> parked;
  int running = 0;
  bool started = false;
};

void* scheduler[5];
Block blocks[kMaxCluster];
Barrier cluster_barrier;
int64_t progress = 0;  // Grows whenever a thread ends, or may stop waiting.

Block& ThisBlock() { return blocks[block_index.x % grid.cluster]; }

// Unlike swapcontext, these make no system call. The compiler must take it that
// they change any memory.
// NOLINTBEGIN(clang-diagnostic-unknown-attributes): GCC compiles this.
[[gnu::noipa]] void Jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void Switch(void** from, void** to) {
  if (__builtin_setjmp(from) == 0) Jump(to);
}

Thread& ThisThread() { return *ThisBlock().threads[thread_index.x]; }
void Yield() { Switch(ThisThread().resume, scheduler); }

void Wait(Barrier& barrier, int parties) {
  const int entered = barrier.generation;
  if (++barrier.waiting == parties) {
    barrier = {.generation = entered + 1};
    ++progress;
  }
  while (barrier.generation == entered) Yield();
}

// A thread serves every launch.
void ThreadMain() {
  while (true) {
    Yield();
    grid.kernel();
    ThisThread().done = true;
    ++progress;
  }
}

[[gnu::noipa]] void Start(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, kStackSize};
  makecontext(&context, ThreadMain, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

// NOLINTEND(clang-diagnostic-unknown-attributes)

// With the block's shared memory in place.
void StartBlock(Block& block) {
  while (std::ssize(block.threads) < grid.threads) {
    thread_index.x = block.threads.size();
    Start(
        *block.threads.emplace_back(std::make_unique_for_overwrite<Thread>()));
  }
  for (int i = 0; i < grid.threads; ++i) block.threads[i]->done = false;
  block.copy_barriers.clear();
  block.started = true;
  std::memset(grid.shared, kPoison, grid.shared_size);
}

// Until it has ended, or waits for another block.
void RunBlock(Block& block) {
  for (int64_t before = -1; block.running > 0 && before != progress;) {
    before = progress;
    for (int first = 0; first < grid.threads; first += kWarp) {
      const Barrier& warp = block.warps[first / kWarp].barrier;
      for (int met = -1; met != warp.generation;) {
        met = warp.generation;
        for (int i = first; i < std::min(first + kWarp, grid.threads); ++i) {
          Thread& thread = *block.threads[i];
          if (thread.done) continue;
          thread_index.x = i;
          Switch(scheduler, thread.resume);
          block.running -= thread.done;
        }
      }
    }
  }
}

void RunCluster(int64_t first) {
  for (int rank = 0; rank < grid.cluster; ++rank) {
    blocks[rank].running = grid.threads;
    blocks[rank].started = false;
  }
  for (int left = grid.cluster; left > 0;) {
    const int64_t before = progress;
    for (int rank = 0; rank < grid.cluster; ++rank) {
      Block& block = blocks[rank];
      if (block.running == 0) continue;
      block_index.x = first + rank;
      if (block.started) {
        std::ranges::copy(block.parked, grid.shared);
      } else {
        StartBlock(block);
      }
      RunBlock(block);
      if (block.running > 0) {
        std::copy_n(grid.shared, grid.shared_size, block.parked.begin());
      } else {
        if (grid.cluster > 1) std::ranges::fill(block.parked, kPoison);
        --left;
      }
    }
    CHECK_NE(progress, before) << "The cluster's threads wait forever.";
  }
}

void Copy(const Box& box) {
  const RowMap& map = box.map;
  const int64_t start = box.column * map.element_bytes;
  const int64_t inside =
      box.row < map.rows
          ? std::clamp<int64_t>(map.row_bytes - start, 0, map.box_bytes)
          : 0;
  char* const to = grid.shared + box.to;
  CHECK_EQ(reinterpret_cast<uintptr_t>(to) % 128, 0);
  CHECK_EQ(start % 16, 0);
  CHECK_LE(box.to + map.box_bytes, grid.shared_size);
  std::memset(to, 0, map.box_bytes);
  std::copy_n(map.address + box.row * map.pitch + start, inside, to);
}

}  // namespace

void Run(const Grid& to_run) {
  grid = to_run;
  CHECK_LE(grid.threads, kMaxThreads);
  CHECK_LE(grid.cluster, kMaxCluster);
  for (int rank = 0; rank < grid.cluster; ++rank)
    blocks[rank].parked.assign(grid.shared_size, kPoison);
  for (int64_t first = 0; first < grid.blocks; first += grid.cluster)
    RunCluster(first);
}

void SynchronizeBlock() { Wait(ThisBlock().barrier, grid.threads); }

void SynchronizeCluster() {
  Wait(cluster_barrier, grid.cluster * grid.threads);
}

void* InBlock(void* shared, int rank) {
  if (&blocks[rank] == &ThisBlock()) return shared;
  return &blocks[rank].parked[static_cast<char*>(shared) - grid.shared];
}

const void* Exchange(const void* own, int size) {
  Warp& warp = ThisBlock().warps[thread_index.x / kWarp];
  char* const offers = warp.offers[warp.barrier.generation % 2];
  std::memcpy(offers + thread_index.x % kWarp * size, own, size);
  Wait(warp.barrier, kWarp);
  return offers;
}

void Mma(float* c, const unsigned* a, const unsigned* b, int per_register,
         float (*decode)(unsigned)) {
  struct Fragments {
    float a[8];
    float b[4];
  } own = {};
  const int per = per_register;
  for (int i = 0; i < 4 * per; ++i)
    own.a[i] = decode(a[i / per] >> i % per * 16);
  for (int i = 0; i < 2 * per; ++i)
    own.b[i] = decode(b[i / per] >> i % per * 16);
  const auto* const lanes =
      static_cast<const Fragments*>(Exchange(&own, sizeof(own)));
  const unsigned lane = thread_index.x % kWarp;
  for (int e = 0; e < 4; ++e) {
    for (int t = 0; t < 4; ++t) {
      const float* const row = lanes[lane / 4 * 4 + t].a + e / 2 * per;
      const float* const column = lanes[(lane % 4 * 2 + e % 2) * 4 + t].b;
      for (int i = 0; i < per; ++i)
        c[e] += row[i] * column[i] + row[2 * per + i] * column[per + i];
    }
  }
}

void InitBarrier(unsigned barrier, int arrivals) {
  ThisBlock().copy_barriers[barrier] = {arrivals, arrivals};
}

void ArriveExpecting(unsigned barrier, int bytes) {
  CopyBarrier& state = ThisBlock().copy_barriers.at(barrier);
  state.bytes += bytes;
  --state.missing;
  ++progress;
}

void LoadBox(unsigned to, const RowMap& map, unsigned barrier, int column,
             int row) {
  ThisBlock().copy_barriers.at(barrier).boxes.push_back({to, map, column, row});
  ++progress;
}

void AwaitPhase(unsigned barrier, unsigned parity) {
  CopyBarrier& state = ThisBlock().copy_barriers.at(barrier);
  while (state.parity == parity) {
    for (const Box& box : state.boxes) {
      Copy(box);
      state.bytes -= box.map.box_bytes;
    }
    state.boxes.clear();
    if (state.missing == 0 && state.bytes == 0) {
      state.missing = state.arrivals;
      state.parity ^= 1;
      ++progress;
    } else {
      Yield();
    }
  }
}

}  // namespace sednn::emulator
