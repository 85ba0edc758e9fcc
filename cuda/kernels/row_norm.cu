// Layer and RMS norm. A team of threads takes a row, and reads it once. A team
// is part of a warp, some warps, or a cluster of blocks.
//
// A forward keeps its row in registers, and each of its blocks asks the L2
// cache for the rows of a later one. A backward's blocks stay resident: a
// thread takes the same columns of many rows, and adds up their parameters'
// gradients in registers while the next rows arrive. A second kernel adds up
// the blocks' shares.
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/pipeline.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/kernels/array.cuh"
#include "cuda/kernels/row_norm.h"

namespace sednn::gpu {
namespace device {
namespace {

using Arguments = RowNormArguments;

// Four floats that are summed together.
struct alignas(16) Quad {
  DEVICE void operator+=(const Quad& term) {
    UNROLL
    for (int i = 0; i < 4; ++i) lanes[i] += term.lanes[i];
  }

  float lanes[4];
};

constexpr int kVectors = Arguments::kVectors;

// A thread's part in its team, which is a row of its block's threads.
template <class T, bool Wide, int Vectors = kVectors>
class Team {
 public:
  static constexpr int N = kWidest<T>;

  DEVICE explicit Team(const Arguments& a) : a_(a) {
    const unsigned set = blockIdx.x >> __ffs(a.cluster) - 1;
    first_row = set * blockDim.y + threadIdx.y;
    first_column =
        ((blockIdx.x & a.cluster - 1) * Vectors * blockDim.x + threadIdx.x) * N;
  }

  // From its first column to that of a vector.
  DEVICE static int step(int v) { return v * blockDim.x * N; }
  // The elements of a vector that lie in the row.
  DEVICE int count(int v, bool exists = true) const {
    if (Wide) return exists && first_column + step(v) < a_.length ? N : 0;
    return exists ? CountBelow<N>(first_column + step(v), a_.length) : 0;
  }

  // A vector of a parameter, which is f32 or `T`. Only `Read` waits for it.
  struct Pending {
    DEVICE void Read(const Array& from, float (&to)[N]) const {
      if (from.data == nullptr) {
        UNROLL
        for (float& x : to) x = from.fill;
      } else if (from.element == Element::kF32) {
        Unpack(wide, to);
      } else {
        Unpack(narrow, to);
      }
    }

    Vector<float, N> wide;
    Vector<T> narrow;
  };

  DEVICE Pending Request(const Array& from, int v) const {
    const bool given = from.data != nullptr,
               is_f32 = from.element == Element::kF32;
    const int at = first_column + step(v);
    return {Load<N, Wide>(DataOf<float>(from) + at, count(v, given && is_f32)),
            Load<N, Wide>(DataOf<T>(from) + at, count(v, given && !is_f32))};
  }

  // With a `P`, that is its type, and the vector must exist.
  template <class P>
  DEVICE void LoadParameter(const Array& from, int v, float (&to)[N]) const {
    if constexpr (std::is_void_v<P>) {
      Request(from, v).Read(from, to);
    } else {
      Unpack(Load<N, Wide>(DataOf<P>(from) + first_column + step(v), N), to);
    }
  }

  // Replaces each by its mean over the row. Calls must take turns in `parity`.
  template <int Count>
  DEVICE void Average(float (&x)[Count], int parity) const {
    if (blockDim.x < kWarp) {
      ReduceEachOverLanes(x, Plus(), 1, blockDim.x);
    } else {
      ReduceEachOverLanes(x, Plus());
      if (blockDim.x > kWarp) AddOtherWarps(x, parity);
    }
    UNROLL
    for (float& term : x) term *= a_.share;
  }

  // No block may end while another of its cluster reads its sums.
  DEVICE void Synchronize() const {
    if (a_.cluster > 1) return SynchronizeCluster();
    __syncthreads();
  }

  int first_row;
  int first_column;

 private:
  // With two buffers, one barrier is enough.
  template <int Count>
  DEVICE void AddOtherWarps(float (&x)[Count], int parity) const {
    constexpr int kWarps = Arguments::kMaxThreads / kWarp;
    __shared__ Vector<float, Count> buffers[2][kWarps];
    const unsigned warps = blockDim.x / kWarp, lane = threadIdx.x % kWarp;
    Vector<float, Count>* const of_warp = buffers[parity] + threadIdx.y * warps;
    if (lane == 0) {
      UNROLL
      for (int i = 0; i < Count; ++i)
        of_warp[threadIdx.x / kWarp].lanes[i] = x[i];
    }
    Synchronize();
    Vector<float, Count> sums = {};
    if (lane % kWarps < warps) {
      sums = of_warp[lane % kWarps];
      if (a_.cluster > 1) {
        sums = {};
        ROLLED
        for (int block = 0; block < a_.cluster; ++block) {
          const auto terms = *InBlock(of_warp + lane % kWarps, block);
          UNROLL
          for (int i = 0; i < Count; ++i) sums.lanes[i] += terms.lanes[i];
        }
      }
    }
    UNROLL
    for (int i = 0; i < Count; ++i) x[i] = sums.lanes[i];
    ReduceEachOverLanes(x, Plus(), 1, kWarps);
  }

  const Arguments& a_;
};

template <bool Wide, int N>
DEVICE void StoreCast(const Array& to, int64_t at, const float (&y)[N],
                      int count) {
  switch (to.element) {
    case Element::kF8E4M3:
      return Store<Wide>(DataOf<f8e4m3>(to) + at, y, count);
    case Element::kF8E5M2:
      return Store<Wide>(DataOf<f8e5m2>(to) + at, y, count);
    case Element::kF16:
      return Store<Wide>(DataOf<f16>(to) + at, y, count);
    case Element::kBF16:
      return Store<Wide>(DataOf<bf16>(to) + at, y, count);
    default:
      return Store<Wide>(DataOf<float>(to) + at, y, count);
  }
}

template <int N, class Add>
DEVICE float SumOfAll(const float (&x)[kVectors][N], Add add) {
  float sums[2] = {};  // Two chains wait less than one.
  UNROLL
  for (int i = 0; i < kVectors * N; ++i)
    sums[i % 2] = add(sums[i % 2], x[i / N][i % N]);
  return sums[0] + sums[1];
}

// One warp stores those of all the block's rows, since a store of a few bytes
// costs as much as hundreds of bytes of x.
DEVICE void StoreStatistics(const Arguments& a, int row, bool leads,
                            float2 own) {
  if (blockDim.y > 1 && blockDim.x >= kWarp) {
    __shared__ float2 of_teams[Arguments::kMaxThreads / kWarp];
    if (threadIdx.x == 0) of_teams[threadIdx.y] = own;
    __syncthreads();
    if (threadIdx.y > 0 || threadIdx.x >= blockDim.y) return;
    own = of_teams[threadIdx.x];
    row += threadIdx.x;
    leads = (blockIdx.x & a.cluster - 1) == 0;
  }
  if (!leads || row >= a.rows) return;
  if (a.mean.data != nullptr) DataOf<float>(a.mean)[row] = own.x;
  if (a.inv_std.data != nullptr) DataOf<float>(a.inv_std)[row] = own.y;
}

// Instructions, as much as memory, bound a forward. So the usual norms have
// kernels that know their form: parameters of type `P` in memory, a bias only
// if `Centered`, and nothing fused. A `P` of void takes every form.
template <class T, bool Wide, class P = void, bool Centered = false>
__global__ void __launch_bounds__(Arguments::kMaxThreads, Wide ? 2 : 1)
    Forward(const __grid_constant__ Arguments a) {
  constexpr int N = kWidest<T>;
  constexpr bool kAny = std::is_void_v<P>;
  const Team<T, Wide> team(a);
  const bool exists = team.first_row < a.rows;
  ReleaseNextKernel();
  const int64_t start = int64_t{team.first_row} * a.length + team.first_column;
  const auto load = [&](const Array& from, int v) {
    return Load<N, Wide>(DataOf<T>(from) + start + team.step(v),
                         team.count(v, exists));
  };
  Vector<T> packed[kVectors];
  UNROLL
  for (int v = 0; v < kVectors; ++v) packed[v] = load(a.x, v);
  if (Wide && threadIdx.x + threadIdx.y == 0 && team.first_column == 0) {
    const int rows = min(a.rows - team.first_row - a.ahead, int(blockDim.y));
    if (rows > 0)
      Prefetch(DataOf<T>(a.x) + start + int64_t{a.ahead} * a.length,
               rows * a.length * sizeof(T));
  }

  float x[kVectors][N], mean[1] = {}, variance[1] = {};
  if (kAny && a.other.data != nullptr) {
    UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float other[N];
      Unpack(packed[v], x[v]);
      Unpack(load(a.other, v), other);
      UNROLL
      for (int l = 0; l < N; ++l) x[v][l] += other[l];
      packed[v] = Pack<T>(x[v]);
    }
    UNROLL
    for (int v = 0; v < kVectors; ++v)
      Store<Wide>(DataOf<T>(a.sum) + start + team.step(v), packed[v],
                  team.count(v, exists && a.sum.data));
  }
  UNROLL
  for (int v = 0; v < kVectors; ++v) Unpack(packed[v], x[v]);
  if (kAny ? a.centered : Centered) {
    mean[0] = SumOfAll(x, [](float sum, float term) { return sum + term; });
    team.Average(mean, 0);
    UNROLL
    for (int v = 0; v < kVectors; ++v) {
      UNROLL
      for (int l = 0; l < N; ++l)
        x[v][l] -= (Wide ? 0 : l) < team.count(v) ? mean[0] : 0;
    }
  }
  variance[0] =
      SumOfAll(x, [](float sum, float term) { return fmaf(term, term, sum); });
  const float epsilon = kAny ? GetFloat(a.epsilon) : a.epsilon.fill,
              factor = kAny ? GetFloat(a.factor) : 1;
  team.Average(variance, 1);
  const float inv_std = rsqrtf(variance[0] + epsilon);

  UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int count = team.count(v, exists);
    if (count == 0) break;
    float scale[N], bias[N], (&y)[N] = x[v];
    team.template LoadParameter<P>(a.scale, v, scale);
    if (kAny || Centered) team.template LoadParameter<P>(a.bias, v, bias);
    UNROLL
    for (int l = 0; l < N; ++l)
      y[l] = kAny || Centered ? fmaf(y[l] * inv_std, scale[l], bias[l])
                              : y[l] * inv_std * scale[l];
    if (!kAny || a.y.data != nullptr)
      Store<Wide>(DataOf<T>(a.y) + start + team.step(v), y, count);
    if (kAny && a.cast.data != nullptr) {
      UNROLL
      for (float& element : y) element *= factor;
      StoreCast<Wide>(a.cast, start + team.step(v), y, count);
    }
  }
  if (a.mean.data != nullptr || a.inv_std.data != nullptr)
    StoreStatistics(a, team.first_row, team.first_column == 0,
                    {mean[0], inv_std});
  if (a.cluster > 1) team.Synchronize();
}

// Adds up what the block's teams have, in the ring's memory, and leaves it in
// the workspace.
template <class T, bool Wide, int Vectors, int N>
DEVICE void LeaveShare(const Arguments& a, const Team<T, Wide, Vectors>& team,
                       int which, const float (&own)[Vectors][N]) {
  const int width = team.step(Vectors), quads = width / 4,
            first = blockIdx.x % a.cluster * quads;
  __syncthreads();
  float* const staged = Shared<float>() + threadIdx.y * width + threadIdx.x * N;
  UNROLL
  for (int v = 0; v < Vectors; ++v) {
    auto* const to = reinterpret_cast<Vector<float, N>*>(staged + team.step(v));
    *to = Pack<float>(own[v]);
  }
  __syncthreads();
  Quad* const share = static_cast<Quad*>(a.workspace) + first +
                      (blockIdx.x / a.cluster * 2 + which) * int64_t{a.quads};
  for (int i = threadIdx.y * blockDim.x + threadIdx.x;
       i < min(quads, a.quads - first); i += blockDim.x * blockDim.y)
    share[i] = SumOfTerms<2>(Shared<Quad>() + i, quads, blockDim.y);
}

template <class T, bool Wide, int Vectors = kVectors>
__global__ void __launch_bounds__(Arguments::kMaxThreads, 1)
    Backward(const __grid_constant__ Arguments a) {
  constexpr int N = kWidest<T>, kDepth = Arguments::kDepth<Vectors>;
  const Team<T, Wide, Vectors> team(a);
  const auto row_of = [&](int turn) {
    return team.first_row + turn * a.row_step;
  };
  const auto start_of = [&](int turn) {
    return int64_t{row_of(turn)} * a.length + team.first_column;
  };

  // A warp's slots lie together: by turn, then x before dy, then by vector.
  constexpr int kSlot = kWarp * kVectorBytes, kStage = 2 * Vectors * kSlot;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  const Slot ring = Slot::At(thread / kWarp * kDepth * kStage +
                             thread % kWarp * kVectorBytes);
  const auto slot = [&](unsigned turn, int tensor, int v) {
    return ring + turn % kDepth * kStage + (tensor * Vectors + v) * kSlot;
  };

  const auto fetch = [&](int turn) {
    const T* const from[] = {DataOf<T>(a.x) + start_of(turn),
                             DataOf<T>(a.other) + start_of(turn)};
    UNROLL
    for (int tensor = 0; tensor < 2; ++tensor) {
      UNROLL
      for (int v = 0; v < Vectors; ++v)
        Fetch<N, Wide>(slot(turn, tensor, v), from[tensor] + team.step(v),
                       team.count(v, row_of(turn) < a.rows));
    }
  };
  float mean, inv_std;
  const auto load_statistics = [&](int turn) {
    const int row = row_of(turn);
    mean = row < a.rows && a.centered ? DataOf<float>(a.mean)[row] : 0;
    inv_std = row < a.rows ? DataOf<float>(a.inv_std)[row] : 0;
  };
  // Loads return in order, so these would otherwise wait for the whole ring.
  load_statistics(0);
  typename Team<T, Wide, Vectors>::Pending pending[Vectors];
  UNROLL
  for (int v = 0; v < Vectors; ++v) pending[v] = team.Request(a.scale, v);
  Pipeline<kDepth>::Start(a.turns, fetch);
  ReleaseNextKernel();
  float scale[Vectors][N], dscale[Vectors][N] = {}, dbias[Vectors][N] = {};
  UNROLL
  for (int v = 0; v < Vectors; ++v) pending[v].Read(a.scale, scale[v]);

  Pipeline<kDepth>::Run(a.turns, fetch, [&](int turn) {
    const float factor = inv_std, shift = -mean * inv_std;
    load_statistics(turn + 1);
    float x[N], dy[N];
    const auto load = [&](int v) {
      Unpack(slot(turn, 0, v).template As<Vector<T>>(), x);
      Unpack(slot(turn, 1, v).template As<Vector<T>>(), dy);
      UNROLL
      for (float& element : x) element = fmaf(element, factor, shift);
    };
    float means[2] = {};  // Of dy scale, and of that times the normalized x.
    UNROLL
    for (int v = 0; v < Vectors; ++v) {
      load(v);
      UNROLL
      for (int l = 0; l < N; ++l) {
        const float product = dy[l] * x[l];
        dbias[v][l] += dy[l];
        dscale[v][l] += product;
        means[0] += dy[l] * scale[v][l];
        means[1] += product * scale[v][l];
      }
    }
    if (a.y.data == nullptr) return;
    team.Average(means, turn % 2);
    if (!a.centered) means[0] = 0;
    ForgetLoads();  // There are no registers to keep x and dy.
    T* const dx = DataOf<T>(a.y) + start_of(turn);
    UNROLL
    for (int v = 0; v < Vectors; ++v) {
      load(v);
      UNROLL
      for (int l = 0; l < N; ++l)
        dy[l] =
            fmaf(dy[l], scale[v][l], fmaf(x[l], -means[1], -means[0])) * factor;
      Store<Wide>(dx + team.step(v), dy, team.count(v, row_of(turn) < a.rows));
    }
  });
  if (a.dscale.data != nullptr) LeaveShare(a, team, 0, dscale);
  if (a.dbias.data != nullptr) LeaveShare(a, team, 1, dbias);
  if (a.cluster > 1) team.Synchronize();
}

// Even blocks take dscale, and odd ones dbias. A column of a block's threads
// takes a quad, and there are at least 4 rows.
__global__ void __launch_bounds__(Arguments::kMaxThreads)
    AddShares(const __grid_constant__ Arguments a) {
  __shared__ Quad sums[Arguments::kMaxThreads];
  const int which = blockIdx.x % 2, width = 4 * blockDim.x,
            thread = threadIdx.y * blockDim.x + threadIdx.x;
  const Array& result = which == 0 ? a.dscale : a.dbias;
  const int quad = blockIdx.x / 2 * blockDim.x + threadIdx.x,
            column = blockIdx.x / 2 * width + thread;
  AwaitPreviousKernel();
  if (result.data == nullptr) return;
  sums[thread] = SumOfTerms<kTermsAtOnce>(
      static_cast<Quad*>(a.workspace) + which * a.quads + quad, 2 * a.quads,
      quad < a.quads ? a.sets : 0, threadIdx.y, blockDim.y);
  __syncthreads();
  if (thread >= width || column >= a.length) return;
  PutFloat(result, column,
           SumOfTerms<kTermsAtOnce>(reinterpret_cast<float*>(sums) + thread,
                                    width, blockDim.y));
}

}  // namespace
}  // namespace device

const void* RowNormKernel(Element element, bool wide) {
  return device::WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(wide ? device::Forward<T, true>
                                              : device::Forward<T, false>);
  });
}

const void* UsualRowNormKernel(Element element, Element parameters,
                               bool centered) {
  return device::WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(
        parameters == element
            ? (centered ? device::Forward<T, true, T, true>
                        : device::Forward<T, true, T, false>)
            : (centered ? device::Forward<T, true, float, true>
                        : device::Forward<T, true, float, false>));
  });
}

const void* RowNormBackwardKernel(Element element, bool wide) {
  return device::WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(wide ? device::Backward<T, true>
                                              : device::Backward<T, false>);
  });
}

const void* ShortRowNormBackwardKernel(Element element) {
  return device::WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(
        device::Backward<T, true, device::Arguments::kFewVectors>);
  });
}

const void* RowNormSumKernel() {
  return reinterpret_cast<const void*>(device::AddShares);
}

}  // namespace sednn::gpu
