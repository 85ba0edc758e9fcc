// Batch norm on channels-last tensors, in one cooperative launch of a block per
// multiprocessor. A team of blocks takes a tile of channels, and a thread the
// same channels of many pixels. The first pass sums them, the grid meets, and
// the sums may go round a group. The second pass runs backward, so it finds the
// last pixels still in the L2 cache, and the first have stayed in shared
// memory.
#include <cooperative_groups.h>

#include "cuda/device/formulas.cuh"
#include "cuda/device/isa/arithmetic.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/pipeline.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/kernels/array.cuh"
#include "cuda/kernels/batch_norm.h"
#include "dnn/ops/norm/group_mail.h"

namespace sednn::gpu {
namespace device {
namespace {

using Arguments = BatchNormArguments;

using Stream = Pipeline<Arguments::kDepth>;

// How a kernel reaches the mailboxes of a group.
struct Mail {
  DEVICE static uint64_t Read(const volatile uint64_t* word) { return *word; }
  DEVICE static void Write(volatile uint64_t* word, uint64_t bits) {
    *word = bits;
  }
  DEVICE static void Yield() {}
  DEVICE static int64_t Now() { return Nanoseconds(); }
};

using GroupRound = sednn::GroupRound<Mail>;

// One of a thread's pixels.
struct Item {
  int index;
  int slot;
  int64_t offset;
};

DEVICE bool IsFirstThread() { return blockIdx.x == 0 && threadIdx.x == 0; }

// Every block calls this before the grid first meets.
DEVICE const GroupRound* JoinRound(const Arguments& a) {
  __shared__ alignas(GroupRound) char memory[sizeof(GroupRound)];
  auto* const state = DataOf<GroupState>(a.state);
  auto* const next = DataOf<GroupState>(a.next_state);
  if (state == nullptr) return nullptr;
  if (IsFirstThread() && next != nullptr && next != state) *next = *state;
  if (threadIdx.x == 0) new (memory) GroupRound(state, next);
  __syncthreads();
  return reinterpret_cast<GroupRound*>(memory);
}

struct Totals {
  double first;
  double second;
  double count;
};

// What turns a channel's elements into results.
struct Terms {
  float mean;
  float factor;
  float shift;
  float slope;
};

// Of a channel. They are loaded while the grid meets.
struct Parameters {
  float scale;
  float bias;
  float epsilon;
  float momentum;
  float mean;    // A forward's running mean,
  float spread;  // and its running variance, or a backward's inv_std.
};

// `writes` is for one block of the team.
template <bool Backward>
DEVICE Parameters LoadParameters(const Arguments& a, int channel, bool writes) {
  const float scale = GetFloat(a.scale, channel);
  if (Backward) return {.scale = scale, .spread = GetFloat(a.inv_std, channel)};
  Parameters p = {scale, GetFloat(a.bias, channel), GetFloat(a.epsilon)};
  if (!writes) return p;
  p.momentum = GetFloat(a.momentum);
  p.mean = GetFloat(a.running_mean, channel);
  p.spread = GetFloat(a.running_variance, channel);
  return p;
}

DEVICE Terms FinishForward(const Arguments& a, int channel, Parameters p,
                           Totals totals, bool writes) {
  const auto [sum, squares, count] = totals;
  const double mean = sum / count;
  double variance = squares / count - mean * mean;
  if (variance < 0) variance = 0;
  const float inv_std = 1 / sqrtf(float(variance) + p.epsilon);
  if (writes) {
    const auto blend = [&](float old, float now) {
      if (!(count > 0)) return old;
      return (p.momentum == 1 ? 0 : (1 - p.momentum) * old) + p.momentum * now;
    };
    PutFloat(a.mean, channel, mean);
    PutFloat(a.inv_std, channel, inv_std);
    PutFloat(a.next_mean, channel, blend(p.mean, mean));
    PutFloat(a.next_variance, channel,
             blend(p.spread,
                   float(variance) * (float(count) / fmaxf(count - 1, 1))));
  }
  return {float(mean), p.scale * inv_std, p.bias};
}

DEVICE Terms FinishBackward(const Arguments& a, int channel, Parameters p,
                            Totals totals, bool writes) {
  const auto [dbias, products, count] = totals;
  const double share = 1 / count, dscale = products * p.spread;
  if (writes) {
    PutFloat(a.dscale, channel, dscale * a.gradient_share);
    PutFloat(a.dbias, channel, dbias * a.gradient_share);
  }
  return {.factor = p.scale * p.spread,
          .shift = float(dbias * share),
          .slope = float(dscale * p.spread * share)};
}

// A thread's part in one tile.
template <class T, bool Backward, bool Wide>
class Tile {
 public:
  static constexpr int N = kWidest<T>;

  DEVICE Tile(const Arguments& a, int tile) : a_(a), tile_(tile) {}

  DEVICE void Run(const GroupRound* round) {
    const auto grid = cooperative_groups::this_grid();
    const bool sums = a_.given_sums.data == nullptr;
    cooperative_groups::grid_group::arrival_token arrival = {};
    if (Backward) LoadGate();
    if (sums) {
      LeaveShare();
      arrival = grid.barrier_arrive();
    }
    const int items =
        a_.y.data != nullptr || a_.dz.data != nullptr ? a_.items : 0;
    const int ring = a_.slots - a_.pinned, last = a_.items - 1;

    // The second pass starts to fetch while the grid meets.
    Item fetched = {last, a_.pinned + (last - a_.pinned) % ring,
                    first_offset_ + last * offset_step_},
         used = fetched;
    const auto addend = [&](unsigned i) {
      return other(i % Arguments::kDepth);
    };
    const auto fetch = [&](int i) {
      if (!sums || (i >= ring && fetched.index >= a_.pinned))
        FetchItem(fetched);
      if (!Backward && a_.other.data != nullptr)
        FetchVector(a_.other, fetched, addend(i));
      fetched = Previous(fetched);
    };
    Stream::Start(items, fetch);
    Parameters parameters = {};
    if (finishes())
      parameters = LoadParameters<Backward>(a_, finished(), member_ == 0);
    if (sums) grid.barrier_wait(std::move(arrival));
    Terms terms[N];
    Finish(sums, round, parameters, terms);
    Stream::Run(items, fetch, [&](int i) {
      if constexpr (Backward) {
        ApplyBackward(used, terms);
      } else {
        ApplyForward(used, addend(i), terms);
      }
      used = Previous(used);
    });
  }

 private:
  DEVICE int tile_size() const { return a_.width * N; }
  // The channel whose totals this thread gets, if it gets any.
  DEVICE int finished() const { return tile_ * tile_size() + threadIdx.x; }
  DEVICE bool finishes() const {
    return threadIdx.x < tile_size() && finished() < a_.channels;
  }
  DEVICE int count(Item item) const {
    if (item.index >= own_items_) return 0;
    return Wide ? N : lanes_;
  }

  // The slots past the pinned ones are a ring.
  DEVICE Item Next(Item item) const {
    return {item.index + 1,
            item.slot + 1 == a_.slots ? a_.pinned : item.slot + 1,
            item.offset + offset_step_};
  }
  DEVICE Item Previous(Item item) const {
    const bool wraps = item.slot == a_.pinned && item.index > a_.pinned;
    return {item.index - 1, (wraps ? a_.slots : item.slot) - 1,
            item.offset - offset_step_};
  }

  DEVICE Slot x(int slot) const { return ring_ + slot * Arguments::kSlotBytes; }
  DEVICE Slot other(int slot) const { return x(a_.slots + slot); }
  DEVICE Slot mask(int slot) const {
    return masks_ + slot * Arguments::kMaskSlotBytes;
  }
  DEVICE static void Read(Slot slot, float (&to)[N]) {
    Unpack(slot.As<Vector<T>>(), to);
  }

  DEVICE void Write(const Array& to, Item item, const float (&x)[N]) const {
    Store<Wide>(DataOf<T>(to) + item.offset, x, count(item));
  }

  DEVICE void FetchVector(const Array& from, Item item, Slot to) const {
    Fetch<N, Wide>(to, DataOf<T>(from) + item.offset, count(item));
  }

  DEVICE void FetchItem(Item item) const {
    FetchVector(a_.x, item, x(item.slot));
    if (!Backward) return;
    FetchVector(a_.other, item, other(item.slot));
    const auto* const bytes = DataOf<uint8_t>(a_.mask);
    if (bytes == nullptr) return;
    if constexpr (Wide) {
      const uint64_t word = item.offset >> 5 << 2;
      if (a_.mask_bytes % 4 == 0) {
        CopyAsync<4>(mask(item.slot).address, bytes + word, count(item) > 0);
      } else {
        CopyPartAsync(mask(item.slot).address, bytes + word,
                      count(item) == 0 ? 0 : min(a_.mask_bytes - word, 4UL));
      }
    } else {
      unsigned bits = 0;
      UNROLL
      for (int l = 0; l < N; ++l) {
        if (l < count(item))
          bits |= Get(DataOf<b1>(a_.mask), item.offset + l) << l;
      }
      mask(item.slot).template As<unsigned>() = bits;
    }
  }

  DEVICE void WriteMask(Item item, const float (&y)[N]) const {
    // It has the bits at its low end, in half the instructions of an integer.
    float sum = 1 << 23;
    UNROLL
    for (int l = 0; l < N; ++l) {
      if (a_.mask_has_nan ? !(y[l] <= 0) : y[l] > 0) sum += 1 << l;
    }
    unsigned bits = __float_as_uint(sum);
    const uint64_t at = item.offset;
    if constexpr (Wide) {
      if (N < 8) bits |= __shfl_down_sync(kWholeWarp, bits, 1) << N;
      if (count(item) > 0 && (N == 8 || at % 8 == 0))
        DataOf<uint8_t>(a_.mask)[at / 8] = bits;
    } else {
      for (int l = 0; l < count(item); ++l)
        Put(DataOf<b1>(a_.mask), at + l, bits >> l & 1);
    }
  }

  DEVICE void LoadChannels(const Array& from, float (&to)[N]) const {
    const auto own = [&](int l) { return min(channel_ + l, a_.channels - 1); };
    if (from.data != nullptr && from.element == Element::kF32) {  // No waits.
      UNROLL
      for (int l = 0; l < N; ++l) to[l] = DataOf<float>(from)[own(l)];
    } else {
      UNROLL
      for (int l = 0; l < N; ++l) to[l] = GetFloat(from, own(l));
    }
  }

  // What a backward needs of the forward's terms. Loads return in order, so
  // this comes before any fetch.
  DEVICE void LoadGate() {
    LoadChannels(a_.mean, mean_);
    if (!a_.relu) return;
    float inv_std[N];
    LoadChannels(a_.inv_std, inv_std);
    LoadChannels(a_.scale, factor_);
    LoadChannels(a_.bias, shift_);
    UNROLL
    for (int l = 0; l < N; ++l) factor_[l] *= inv_std[l];
  }

  // Gives x less its mean, and dy behind the ReLU.
  DEVICE void LoadGradient(Item item, float (&centered)[N],
                           float (&dz)[N]) const {
    Read(x(item.slot), centered);
    Read(other(item.slot), dz);
    UNROLL
    for (int l = 0; l < N; ++l) centered[l] -= mean_[l];
    if (a_.mask.data != nullptr) {
      const unsigned bits = mask(item.slot).template As<unsigned>() >>
                            (Wide ? unsigned(item.offset) % 32 : 0);
      UNROLL
      for (int l = 0; l < N; ++l) dz[l] = bits >> l & 1 ? dz[l] : 0;
    } else if (a_.relu) {
      UNROLL
      for (int l = 0; l < N; ++l) {
        const float y = fmaf(centered[l], factor_[l], shift_[l]);
        dz[l] = y > 0 ? dz[l] : y <= 0 ? 0 : y;
      }
    }
  }

  // The first pass. A forward sums differences from the thread's first pixel,
  // and only then moves to f64, where the mean's square can be taken off again.
  DEVICE void LeaveShare() {
    float pivot[N] = {}, first[N] = {}, second[N] = {};
    Item fetched = {0, 0, first_offset_}, next = fetched;
    const auto fetch = [&](int) {
      FetchItem(fetched);
      fetched = Next(fetched);
    };
    using Summing =
        Pipeline<Backward ? Arguments::kDepth : Arguments::kSummingDepth>;
    Summing::Start(a_.items, fetch);
    if (!Backward) {
      Summing::AwaitOldest();
      Read(x(0), pivot);
      UNROLL
      for (float& p : pivot) p = isfinite(p) ? p : 0;
    }
    Summing::Run(a_.items, fetch, [&](int) {
      const Item item = next;
      next = Next(item);
      if (item.index >= own_items_) return;
      float term[N], factor[N];
      if constexpr (Backward) {
        LoadGradient(item, factor, term);
      } else {
        Read(x(item.slot), term);
        UNROLL
        for (int l = 0; l < N; ++l) factor[l] = term[l] -= pivot[l];
      }
      UNROLL
      for (int l = 0; l < N; ++l) {
        first[l] += term[l];
        second[l] += term[l] * factor[l];
      }
    });

    double sums[2 * N];
    UNROLL
    for (int l = 0; l < N; ++l) {
      const double p = pivot[l], sum = first[l] + own_items_ * p;
      sums[l] = Backward ? first[l] : sum;
      sums[N + l] = second[l];
      if (!Backward && isfinite(sum)) sums[N + l] += p * (first[l] + sum);
    }
    ReduceEachOverLanes</*Unrolled=*/false>(sums, Plus(), a_.width);
    const int size = 2 * tile_size();
    double* const of_warps = Shared<double>(a_.scratch);
    if (threadIdx.x % kWarp < a_.width) {
      double* const own = of_warps + threadIdx.x / kWarp * size + column_;
      UNROLL
      for (int i = 0; i < 2 * N; ++i)
        own[i / N * tile_size() + i % N] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x < size) {
      shares()[member_ * size + threadIdx.x] = SumOfTerms<kTermsAtOnce>(
          of_warps + threadIdx.x, size, Arguments::kWarps);
    }
  }

  DEVICE double* shares() const {
    return static_cast<double*>(a_.workspace) +
           int64_t{tile_} * a_.members * 2 * tile_size();
  }

  DEVICE Totals OverGroup(GroupRound round, int channel, Totals own) const {
    const int places[] = {channel, a_.channels + channel, 2 * a_.channels};
    if (member_ == 0) {
      round.Send(places[0], own.first);
      round.Send(places[1], own.second);
    }
    if (IsFirstThread() && tile_ == 0) {
      round.Send(places[2], own.count);
      round.Count();
    }
    return {round.Receive(places[0], own.first),
            round.Receive(places[1], own.second),
            round.Receive(places[2], own.count)};
  }

  // A thread per channel of the tile gets its totals, and hands on the terms.
  DEVICE void Finish(bool summed, const GroupRound* round,
                     Parameters parameters, Terms (&terms)[N]) const {
    const int size = 2 * tile_size(), parts = Arguments::kThreads / size;
    double* const of_parts = Shared<double>(a_.scratch);
    Terms* const of_tile =
        reinterpret_cast<Terms*>(of_parts + Arguments::kThreads);
    if (summed) {
      of_parts[threadIdx.x] =
          SumOfTerms<16>(shares() + threadIdx.x % size, size, a_.members,
                         threadIdx.x / size, parts);
    }
    __syncthreads();
    if (finishes()) {
      const int c = finished();
      const auto* const given = DataOf<double>(a_.given_sums);
      Totals totals =
          summed
              ? Totals{SumOfTerms<kTermsAtOnce>(of_parts + threadIdx.x, size,
                                                parts),
                       SumOfTerms<kTermsAtOnce>(
                           of_parts + tile_size() + threadIdx.x, size, parts),
                       double(a_.pixels)}
              : Totals{given[c], given[a_.channels + c],
                       given[2 * a_.channels]};
      if (round != nullptr) totals = OverGroup(*round, c, totals);
      if (auto* const sums = DataOf<double>(a_.sums); sums && member_ == 0) {
        sums[c] = totals.first;
        sums[a_.channels + c] = totals.second;
        if (c == 0) sums[2 * a_.channels] = totals.count;
      }
      of_tile[threadIdx.x] =
          Backward ? FinishBackward(a_, c, parameters, totals, member_ == 0)
                   : FinishForward(a_, c, parameters, totals, member_ == 0);
    }
    __syncthreads();
    UNROLL
    for (int l = 0; l < N; ++l)
      terms[l] = l < lanes_ ? of_tile[column_ + l] : Terms{};
    __syncthreads();
  }

  DEVICE void ApplyForward(Item item, Slot addend,
                           const Terms (&terms)[N]) const {
    float y[N];
    Read(x(item.slot), y);
    UNROLL
    for (int l = 0; l < N; ++l)
      y[l] = fmaf(y[l] - terms[l].mean, terms[l].factor, terms[l].shift);
    if (a_.other.data != nullptr) {
      float z[N];
      Read(addend, z);
      UNROLL
      for (int l = 0; l < N; ++l) y[l] += z[l];
    }
    if (a_.mask.data != nullptr) WriteMask(item, y);
    if (a_.relu) {
      UNROLL
      for (float& element : y) element = MaxOrNan(element, 0.F);
    } else if (a_.swish) {
      UNROLL
      for (float& element : y) element *= Sigmoid(element);
    }
    Write(a_.y, item, y);
  }

  DEVICE void ApplyBackward(Item item, const Terms (&terms)[N]) const {
    float centered[N], d[N];
    LoadGradient(item, centered, d);
    if (a_.dz.data != nullptr) Write(a_.dz, item, d);
    if (a_.y.data == nullptr) return;
    UNROLL
    for (int l = 0; l < N; ++l)
      d[l] = (d[l] - terms[l].shift - centered[l] * terms[l].slope) *
             terms[l].factor;
    Write(a_.y, item, d);
  }

  const Arguments& a_;
  int tile_;
  int member_ = blockIdx.x / a_.teams;
  int column_ = threadIdx.x % a_.width * N;  // In the tile.
  int channel_ = tile_ * tile_size() + column_;
  int lanes_ = CountBelow<N>(channel_, a_.channels);
  int first_pixel_ = (member_ * Arguments::kThreads + threadIdx.x) / a_.width;
  int pixel_step_ = a_.members * Arguments::kThreads / a_.width;
  int own_items_ =
      lanes_ == 0
          ? 0
          : a_.items - (first_pixel_ + int64_t{a_.items - 1} * pixel_step_ >=
                        a_.pixels);
  int64_t first_offset_ = int64_t{first_pixel_} * a_.channels + channel_;
  int64_t offset_step_ = int64_t{pixel_step_} * a_.channels;
  Slot ring_ = Slot::At(threadIdx.x * kVectorBytes);
  Slot masks_ =
      Slot::At(2 * a_.slots * Arguments::kSlotBytes + threadIdx.x * 4);

  float mean_[N];
  float factor_[N];
  float shift_[N];
};

template <class T, bool Backward, bool Wide>
__global__ void __launch_bounds__(Arguments::kThreads, 1)
    BatchNorm(const __grid_constant__ Arguments a) {
  const GroupRound* const round = JoinRound(a);
  // Every team takes as many turns, since the whole grid meets in each.
  for (int first = 0; first * a.width * kWidest<T> < a.channels;
       first += a.teams)
    Tile<T, Backward, Wide>(a, first + blockIdx.x % a.teams).Run(round);
}

__global__ void __launch_bounds__(Arguments::kThreads)
    GroupSum(const __grid_constant__ Arguments a) {
  GroupRound round = *JoinRound(a);
  if (IsFirstThread()) round.Count();
  const auto* const own = DataOf<double>(a.given_sums);
  auto* const totals = DataOf<double>(a.sums);
  for (int i = threadIdx.x; i < a.channels; i += blockDim.x)
    round.Send(i, own[i]);
  for (int i = threadIdx.x; i < a.channels; i += blockDim.x) {
    const double total = round.Receive(i, own[i]);
    if (totals != nullptr) totals[i] = total;
  }
  // A count must not arrive when a sum before it has not.
  if (!__syncthreads_or(round.failed()) || totals == nullptr) return;
  for (int i = threadIdx.x; i < a.channels; i += blockDim.x) totals[i] = NAN;
}

}  // namespace
}  // namespace device

const void* BatchNormKernel(Element element, bool backward, bool wide) {
  return device::WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(
        backward ? (wide ? device::BatchNorm<T, true, true>
                         : device::BatchNorm<T, true, false>)
                 : (wide ? device::BatchNorm<T, false, true>
                         : device::BatchNorm<T, false, false>));
  });
}

const void* GroupSumKernel() {
  return reinterpret_cast<const void*>(device::GroupSum);
}

}  // namespace sednn::gpu
