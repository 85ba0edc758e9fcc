// Just enough of CUDA C++ to run generated kernels on one CPU thread. Blocks run
// one after another, and a block's threads are coroutines that switch at barriers.
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

#define UNARY(name)                                           \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                      \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(ceil) UNARY(floor) UNARY(sqrt) UNARY(exp) UNARY(expm1)
UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf)
BINARY(fmod) BINARY(pow) BINARY(fmax)
inline long long min(long long a, long long b) { return a < b ? a : b; }
inline long long max(long long a, long long b) { return a > b ? a : b; }

// A misaligned access to one of these traps, as it would on a GPU.
struct alignas(16) uint4 { unsigned words[4]; };
struct alignas(8) uint2 { unsigned words[2]; };

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline void atomicAnd(unsigned* word, unsigned x) { *word &= x; }
inline void atomicOr(unsigned* word, unsigned x) { *word |= x; }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double2ll_rn(double x) {
  if (x >= 0x1p63) return __LONG_LONG_MAX__;
  return x <= -0x1p63 ? -__LONG_LONG_MAX__ - 1 : (long long)__builtin_nearbyint(x);
}
inline long long __float2ll_rn(float x) { return __double2ll_rn(x); }

// These stand for the prelude's three lines of PTX.
inline float FromHalf(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short ToHalf(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline unsigned short ToBfloat(float x) {
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static struct { unsigned x; } blockIdx, threadIdx;

namespace emulator {

constexpr int kMaxThreads = 1024;
constexpr int kStackSize = 64 << 10;

// Shared by all kernels, and so allocated by the caller.
struct Thread {
  ucontext_t context;
  bool done;
  alignas(16) char stack[kStackSize];
};

static ucontext_t scheduler;
static Thread* threads;
static int thread_count;
static const unsigned long* arguments;

struct Barrier {
  void Wait(int parties) {
    const int entered = generation;
    if (++waiting == parties) waiting = 0, ++generation;
    while (generation == entered) swapcontext(&threads[threadIdx.x].context, &scheduler);
  }

  int waiting;
  int generation;
};

// Converts to the type of whichever parameter it is passed for.
struct Argument {
  template <class T>
  operator T() const {
    T value;
    __builtin_memcpy(&value, &arguments[position], sizeof(T));
    return value;
  }

  int position;
};

static void CallKernel();  // Generated.

static void ThreadMain() {
  CallKernel();
  threads[threadIdx.x].done = true;
}

extern "C" void Launch(long blocks, int count, const unsigned long* args, void* memory) {
  threads = static_cast<Thread*>(memory);
  thread_count = count;
  arguments = args;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (Thread* thread = threads; thread < threads + count; ++thread) {
      getcontext(&thread->context);
      thread->context.uc_stack = {thread->stack, 0, kStackSize};
      thread->context.uc_link = &scheduler;
      thread->done = false;
      makecontext(&thread->context, ThreadMain, 0);
    }
    for (int running = count; running > 0;) {
      for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x) {
        if (threads[threadIdx.x].done) continue;
        swapcontext(&scheduler, &threads[threadIdx.x].context);
        running -= threads[threadIdx.x].done;
      }
    }
  }
}

}  // namespace emulator

static void __syncthreads() {
  static emulator::Barrier block;
  block.Wait(emulator::thread_count);
}

template <class T>
static T __shfl_xor_sync(unsigned, T x, int mask) {
  static emulator::Barrier warps[emulator::kMaxThreads / 32];
  static T offered[emulator::kMaxThreads];
  offered[threadIdx.x] = x;
  warps[threadIdx.x / 32].Wait(32);
  const T taken = offered[threadIdx.x ^ mask];
  warps[threadIdx.x / 32].Wait(32);
  return taken;
}
