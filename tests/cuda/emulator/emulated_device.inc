// Just enough of CUDA C++ to run generated kernels on one CPU thread. Blocks run
// one after another, and a block's threads are coroutines that switch at barriers.
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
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
inline void atomicMax(unsigned* word, unsigned x) { *word = x > *word ? x : *word; }
inline float __expf(float x) { return __builtin_expf(x); }
inline void atomicOr(unsigned* word, unsigned x) { *word |= x; }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double2ll_rn(double x) {
  if (x >= 0x1p63) return __LONG_LONG_MAX__;
  return x <= -0x1p63 ? -__LONG_LONG_MAX__ - 1 : (long long)__builtin_nearbyint(x);
}
inline long long __float2ll_rn(float x) { return __double2ll_rn(x); }

// These stand for the prelude's conversions in PTX.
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
  void* resume[5];
  bool done;
  alignas(16) char stack[kStackSize];
};

static void* scheduler[5];
static Thread* threads;
static int thread_count;
static const unsigned long* arguments;

// Unlike swapcontext, these make no system call. The compiler must take it that
// they change any memory.
[[gnu::noipa]] static void Jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] static void Switch(void** from, void** to) {
  if (!__builtin_setjmp(from)) Jump(to);
}

struct Barrier {
  void Wait(int parties) {
    const int entered = generation;
    if (++waiting == parties) waiting = 0, ++generation;
    while (generation == entered) Switch(threads[threadIdx.x].resume, scheduler);
  }

  int waiting;
  int generation;
};

static Barrier warps[kMaxThreads / 32];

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
  for (Switch(threads[threadIdx.x].resume, scheduler);;) {
    CallKernel();
    threads[threadIdx.x].done = true;
    Switch(threads[threadIdx.x].resume, scheduler);
  }
}

[[gnu::noipa]] static void Start(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, kStackSize};
  makecontext(&context, ThreadMain, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

extern "C" void Launch(long blocks, int count, const unsigned long* args, void* memory) {
  threads = static_cast<Thread*>(memory);
  thread_count = count;
  arguments = args;
  for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x) Start(threads[threadIdx.x]);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (int i = 0; i < count; ++i) threads[i].done = false;
    // A warp runs on until the block's next barrier, as far ahead of the others as
    // it can get, so that a missing barrier shows.
    for (int running = count; running > 0;) {
      for (int first = 0; first < count; first += 32) {
        int met;
        do {
          met = warps[first / 32].generation;
          for (threadIdx.x = first; threadIdx.x < first + 32 && threadIdx.x < count; ++threadIdx.x) {
            if (threads[threadIdx.x].done) continue;
            Switch(scheduler, threads[threadIdx.x].resume);
            running -= threads[threadIdx.x].done;
          }
        } while (met != warps[first / 32].generation);
      }
    }
  }
}

// Gives what each lane of the warp offers. Two buffers take turns, so that one
// barrier is enough.
template <class T>
static const T* Exchange(const T& x) {
  static T offered[2][kMaxThreads];
  Barrier& warp = warps[threadIdx.x / 32];
  T* const lanes = offered[warp.generation % 2] + threadIdx.x / 32 * 32;
  lanes[threadIdx.x % 32] = x;
  warp.Wait(32);
  return lanes;
}

struct Fragments { float a[8], b[4]; };

// c += a b, where a register holds `Per` elements along the depth.
template <int Per, float Decode(unsigned)>
static void Mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  Fragments own;
  for (int i = 0; i < 4 * Per; ++i) own.a[i] = Decode(a[i / Per] >> i % Per * 16);
  for (int i = 0; i < 2 * Per; ++i) own.b[i] = Decode((i < Per ? b0 : b1) >> i % Per * 16);
  const Fragments* const lanes = Exchange(own);
  const int lane = threadIdx.x % 32;
  for (int e = 0; e < 4; ++e) {
    for (int t = 0; t < 4; ++t) {
      const float* const row = lanes[lane / 4 * 4 + t].a + e / 2 * Per;
      const float* const column = lanes[(lane % 4 * 2 + e % 2) * 4 + t].b;
      for (int i = 0; i < Per; ++i) c[e] += row[i] * column[i] + row[2 * Per + i] * column[Per + i];
    }
  }
}

inline float Half(unsigned x) { return FromHalf(x); }
inline float Bfloat(unsigned x) { return __uint_as_float(x << 16); }
inline float Tf32(unsigned x) { return __uint_as_float(x & 0xFFFFE000); }

}  // namespace emulator

static void __syncthreads() {
  static emulator::Barrier block;
  block.Wait(emulator::thread_count);
}

template <class T>
static T __shfl_xor_sync(unsigned, T x, int mask) {
  return emulator::Exchange(x)[threadIdx.x % 32 ^ mask];
}

// These stand for `kTensorCores`.
template <bool Transposed>
static void LoadMatrices(unsigned (&x)[4], const void* row) {
  const uint4* const rows = emulator::Exchange(*static_cast<const uint4*>(row));
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int m = 0; m < 4; ++m) {
    const auto element = [&](int r) { return rows[8 * m + r].words[g / 2] >> g % 2 * 16 & 0xFFFF; };
    x[m] = Transposed ? element(2 * t) | element(2 * t + 1) << 16 : rows[8 * m + g].words[t];
  }
}
#define MmaF16 emulator::Mma<2, emulator::Half>
#define MmaBf16 emulator::Mma<2, emulator::Bfloat>
#define MmaTf32 emulator::Mma<1, emulator::Tf32>
inline void MmaF64(double& c0, double& c1, double a, double b) {
  struct Pair { double a, b; };
  const Pair* const lanes = emulator::Exchange(Pair{a, b});
  const int lane = threadIdx.x % 32;
  for (int k = 0; k < 4; ++k) {
    c0 += lanes[lane / 4 * 4 + k].a * lanes[lane % 4 * 8 + k].b;
    c1 += lanes[lane / 4 * 4 + k].a * lanes[lane % 4 * 8 + 4 + k].b;
  }
}
