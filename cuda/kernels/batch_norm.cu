// Batch norm on channels-last tensors, in one cooperative launch of a block per
// multiprocessor. A team of blocks takes a tile of channels, and a thread the
// same channels of many pixels. The first pass sums them, the grid meets, and
// the sums may go round a group. The second pass runs backward, so it finds the
// last pixels still in the L2 cache, and the first have stayed in shared
// memory.
#include <cooperative_groups.h>

#include "cuda/kernels/batch_norm.h"
#include "cuda/kernels/device.h"
#include "dnn/ops/group_mail.h"

namespace sednn::gpu {
namespace {

using Arguments = BatchNormArguments;

using Stream = Pipeline<Arguments::kDepth>;

// A place among slots, of which those from `first` to `end` are a ring. Each
// step gives the place that it leaves.
struct Cursor {
  DEVICE int Next(int first, int end) {
    const int left = at;
    at = at + 1 == end ? first : at + 1;
    return left;
  }
  DEVICE int Previous(int first, int end, int item) {
    const int left = at;
    at = (at == first && item > first ? end : at) - 1;
    return left;
  }

  int at = 0;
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

DEVICE Terms FinishForward(const Arguments& a, int channel, Totals totals,
                           bool writes) {
  const auto [sum, squares, count] = totals;
  const double mean = sum / count;
  double variance = squares / count - mean * mean;
  if (variance < 0) variance = 0;
  const float inv_std = 1 / sqrtf(float(variance) + Get(a.epsilon));
  if (writes) {
    const float momentum = Get(a.momentum);
    const auto blend = [&](float old, float now) {
      if (!(count > 0)) return old;
      return (momentum == 1 ? 0 : (1 - momentum) * old) + momentum * now;
    };
    Put(a.mean, channel, mean);
    Put(a.inv_std, channel, inv_std);
    Put(a.next_mean, channel, blend(Get(a.running_mean, channel), mean));
    Put(a.next_variance, channel,
        blend(Get(a.running_variance, channel),
              float(variance) * (float(count) / fmaxf(count - 1, 1))));
  }
  return {float(mean), Get(a.scale, channel) * inv_std, Get(a.bias, channel)};
}

DEVICE Terms FinishBackward(const Arguments& a, int channel, Totals totals,
                            bool writes) {
  const auto [dbias, products, count] = totals;
  const float inv_std = Get(a.inv_std, channel);
  const double share = 1 / count, dscale = products * inv_std;
  if (writes) {
    Put(a.dscale, channel, dscale * a.gradient_share);
    Put(a.dbias, channel, dbias * a.gradient_share);
  }
  return {Get(a.mean, channel), Get(a.scale, channel) * inv_std,
          float(dbias * share), float(dscale * inv_std * share)};
}

// A thread's part in one tile.
template <class T, bool Backward, bool Wide>
class Tile {
 public:
  static constexpr int N = kLanes<T>;

  DEVICE Tile(const Arguments& a, int tile) : a_(a), tile_(tile) {}

  DEVICE void Run(const GroupRound* round) {
    const bool sums = a_.given_sums.data == nullptr;
    if (sums) LeaveShare();
    const int items =
        a_.y.data != nullptr || a_.dz.data != nullptr ? a_.items : 0;
    const int ring = a_.slots - a_.pinned;

    // The second pass starts to fetch before the grid meets.
    Cursor fetched = {a_.pinned + (a_.items - 1 - a_.pinned) % ring},
           used = fetched;
    Cursor fetched_addend, used_addend;
    const auto fetch = [&](int i) {
      const int item = items - 1 - i,
                slot = fetched.Previous(a_.pinned, a_.slots, item);
      if (!sums || (i >= ring && item >= a_.pinned))
        FetchItem(item, slot, a_.early_dz);
      if (!Backward && a_.other.data != nullptr)
        FetchVector(a_.other, item,
                    other(fetched_addend.Next(0, Arguments::kDepth)));
    };
    Stream::Start(items, fetch);
    if (Backward && !sums) LoadGate();
    if (!Backward) PrefetchParameters();
    if (sums) cooperative_groups::this_grid().sync();
    Terms terms[N];
    Finish(sums, round, terms);
    Stream::Run(items, fetch, [&](int i) {
      const int item = items - 1 - i,
                slot = used.Previous(a_.pinned, a_.slots, item);
      if constexpr (Backward) {
        ApplyBackward(item, slot, terms);
      } else {
        ApplyForward(item, slot, used_addend.Next(0, Arguments::kDepth), terms);
      }
    });
  }

 private:
  DEVICE int tile_size() const { return a_.width * N; }
  DEVICE int64_t offset(int item) const {
    return first_offset_ + int64_t{item} * offset_step_;
  }
  DEVICE int count(int item) const { return item < own_items_ ? lanes_ : 0; }

  DEVICE Slot x(int slot) const { return ring_ + slot * Arguments::kSlotBytes; }
  DEVICE Slot other(int slot) const { return x(a_.slots + slot); }
  DEVICE Slot mask(int slot) const {
    return masks_ + slot * Arguments::kMaskSlotBytes;
  }
  DEVICE static void Read(Slot slot, float (&to)[N]) {
    Unpack(slot.As<Vector<T>>(), to);
  }

  DEVICE void Write(const Array& to, int item, const float (&x)[N]) const {
    Store<Wide>(DataOf<T>(to) + offset(item), x, count(item));
  }

  DEVICE void FetchVector(const Array& from, int item, Slot to) const {
    Fetch<Wide, N>(to, DataOf<T>(from) + offset(item), count(item));
  }

  DEVICE void FetchItem(int item, int slot, bool from_dz) const {
    FetchVector(a_.x, item, x(slot));
    if (!Backward) return;
    FetchVector(from_dz ? a_.dz : a_.other, item, other(slot));
    const auto* const bytes = DataOf<uint8_t>(a_.mask);
    if (bytes == nullptr) return;
    if (from_dz) {
      mask(slot).template As<unsigned>() = ~0U;
      return;
    }
    if constexpr (Wide) {
      const uint64_t word = offset(item) >> 5 << 2;
      CopyAsync<4>(mask(slot), bytes + word,
                   count(item) == 0           ? 0
                   : word + 4 > a_.mask_bytes ? a_.mask_bytes % 4u
                                              : 4);
    } else {
      unsigned bits = 0;
      UNROLL for (int l = 0; l < N; ++l) {
        const int64_t at = offset(item) + l;
        if (l < count(item)) bits |= (bytes[at / 8] >> at % 8 & 1) << l;
      }
      mask(slot).template As<unsigned>() = bits;
    }
  }

  DEVICE void WriteMask(int item, unsigned bits) const {
    const uint64_t at = offset(item);
    if constexpr (Wide) {
      if (N < 8) bits |= __shfl_down_sync(kAllLanes, bits, 1) << N;
      if (count(item) > 0 && at % 8 == 0)
        DataOf<uint8_t>(a_.mask)[at / 8] = bits;
    } else {  // Other threads write the rest of a byte.
      const auto address = reinterpret_cast<uintptr_t>(a_.mask.data);
      for (int l = 0; l < count(item); ++l) {
        const uint64_t bit = address % 4 * 8 + at + l;
        auto* const word =
            reinterpret_cast<unsigned*>(address / 4 * 4) + bit / 32;
        const unsigned own = 1U << bit % 32;
        bits >> l & 1 ? atomicOr(word, own) : atomicAnd(word, ~own);
      }
    }
  }

  // `FinishForward` would wait for them one by one.
  DEVICE void PrefetchParameters() const {
    const int c = tile_ * tile_size() + threadIdx.x;
    if (threadIdx.x >= tile_size() || c >= a_.channels) return;
    Prefetch(a_.scale, c);
    Prefetch(a_.bias, c);
    Prefetch(a_.running_mean, c);
    Prefetch(a_.running_variance, c);
  }

  // The forward's terms, for a backward.
  DEVICE void LoadGate() {
    UNROLL for (int l = 0; l < N; ++l) {
      const int c = min(channel_ + l, a_.channels - 1);
      gate_[l] = {Get(a_.mean, c), Get(a_.scale, c) * Get(a_.inv_std, c),
                  Get(a_.bias, c)};
    }
  }

  // Gives x less its mean, and dy behind the ReLU.
  DEVICE void LoadGradient(int item, int slot, float (&centered)[N],
                           float (&dz)[N]) const {
    Read(x(slot), centered);
    Read(other(slot), dz);
    UNROLL for (int l = 0; l < N; ++l) centered[l] -= gate_[l].mean;
    if (a_.mask.data != nullptr) {
      const unsigned bits = mask(slot).template As<unsigned>() >>
                            (Wide ? unsigned(offset(item)) % 32 : 0);
      UNROLL for (int l = 0; l < N; ++l) dz[l] = bits >> l & 1 ? dz[l] : 0;
    } else if (a_.relu) {
      UNROLL for (int l = 0; l < N; ++l) {
        const float y = fmaf(centered[l], gate_[l].factor, gate_[l].shift);
        dz[l] = y > 0 ? dz[l] : y <= 0 ? 0 : y;
      }
    }
  }

  // The first pass. A forward sums differences from the thread's first pixel,
  // and only then moves to f64, where the mean's square can be taken off again.
  DEVICE void LeaveShare() {
    float pivot[N] = {}, first[N] = {}, second[N] = {};
    Cursor fetched, used;
    const auto fetch = [&](int item) {
      FetchItem(item, fetched.Next(a_.pinned, a_.slots), false);
    };
    using Summing =
        Pipeline<Backward ? Arguments::kDepth : Arguments::kSummingDepth>;
    Summing::Start(a_.items, fetch);
    if (Backward) {
      LoadGate();
    } else {
      Summing::AwaitOldest();
      Read(x(0), pivot);
      UNROLL for (float& p : pivot) p = isfinite(p) ? p : 0;
    }
    Summing::Run(a_.items, fetch, [&](int item) {
      const int slot = used.Next(a_.pinned, a_.slots);
      if (item >= own_items_) return;
      float term[N], factor[N];
      if constexpr (Backward) {
        LoadGradient(item, slot, factor, term);
        if (a_.early_dz) Write(a_.dz, item, term);
      } else {
        Read(x(slot), term);
        UNROLL for (int l = 0; l < N; ++l) factor[l] = term[l] -= pivot[l];
      }
      UNROLL for (int l = 0; l < N; ++l) {
        first[l] += term[l];
        second[l] += term[l] * factor[l];
      }
    });

    const int size = 2 * tile_size();
    double* const of_warps = Shared<double>(a_.scratch);
    double* const own = of_warps + threadIdx.x / kWarp * size + column_;
    UNROLL for (int l = 0; l < N; ++l) {
      const double p = pivot[l], sum = first[l] + own_items_ * p;
      const double squares =
          second[l] + (isfinite(sum) ? p * (first[l] + sum) : 0);
      const double sums[] = {SumOverLanes(sum, a_.width),
                             SumOverLanes(squares, a_.width)};
      if (threadIdx.x % kWarp >= a_.width) continue;
      own[l] = sums[0];
      own[tile_size() + l] = sums[1];
    }
    __syncthreads();
    if (threadIdx.x < size) {
      shares()[member_ * size + threadIdx.x] =
          SumOfTerms(of_warps + threadIdx.x, size, Arguments::kWarps);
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
                     Terms (&terms)[N]) const {
    const int size = 2 * tile_size(), parts = Arguments::kThreads / size;
    double* const of_parts = Shared<double>(a_.scratch);
    Terms* const of_tile =
        reinterpret_cast<Terms*>(of_parts + Arguments::kThreads);
    if (summed) {
      of_parts[threadIdx.x] = SumOfTerms(shares() + threadIdx.x % size, size,
                                         a_.members, threadIdx.x / size, parts);
    }
    __syncthreads();
    const int c = tile_ * tile_size() + threadIdx.x;
    if (threadIdx.x < tile_size() && c < a_.channels) {
      const auto* const given = DataOf<double>(a_.given_sums);
      Totals totals =
          summed ? Totals{SumOfTerms(of_parts + threadIdx.x, size, parts),
                          SumOfTerms(of_parts + tile_size() + threadIdx.x, size,
                                     parts),
                          double(a_.pixels)}
                 : Totals{given[c], given[a_.channels + c],
                          given[2 * a_.channels]};
      if (round != nullptr) totals = OverGroup(*round, c, totals);
      if (auto* const sums = DataOf<double>(a_.sums); sums && member_ == 0) {
        sums[c] = totals.first;
        sums[a_.channels + c] = totals.second;
        if (c == 0) sums[2 * a_.channels] = totals.count;
      }
      of_tile[threadIdx.x] = Backward
                                 ? FinishBackward(a_, c, totals, member_ == 0)
                                 : FinishForward(a_, c, totals, member_ == 0);
    }
    __syncthreads();
    UNROLL for (int l = 0; l < N; ++l) terms[l] =
        l < lanes_ ? of_tile[column_ + l] : Terms{};
    __syncthreads();
  }

  DEVICE void ApplyForward(int item, int slot, int addend_slot,
                           const Terms (&terms)[N]) const {
    float y[N];
    Read(x(slot), y);
    UNROLL for (int l = 0; l < N; ++l) y[l] =
        fmaf(y[l] - terms[l].mean, terms[l].factor, terms[l].shift);
    if (a_.other.data != nullptr) {
      float z[N];
      Read(other(addend_slot), z);
      UNROLL for (int l = 0; l < N; ++l) y[l] += z[l];
    }
    if (a_.mask.data != nullptr) {
      unsigned bits = 0;
      UNROLL for (int l = 0; l < N; ++l) bits |= unsigned(y[l] > 0) << l;
      WriteMask(item, bits);
    }
    if (a_.relu) {
      UNROLL for (float& element : y) element = element < 0 ? 0 : element;
    }
    Write(a_.y, item, y);
  }

  DEVICE void ApplyBackward(int item, int slot, const Terms (&terms)[N]) const {
    float centered[N], d[N];
    LoadGradient(item, slot, centered, d);
    if (a_.dz.data != nullptr && !a_.early_dz) Write(a_.dz, item, d);
    if (a_.y.data == nullptr) return;
    UNROLL for (int l = 0; l < N; ++l) d[l] =
        (d[l] - terms[l].shift - centered[l] * terms[l].slope) *
        gate_[l].factor;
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
      a_.items -
      (first_pixel_ + int64_t{a_.items - 1} * pixel_step_ >= a_.pixels);
  int64_t first_offset_ = int64_t{first_pixel_} * a_.channels + channel_;
  int64_t offset_step_ = int64_t{pixel_step_} * a_.channels;
  Slot ring_ = Slot::At(threadIdx.x * kVectorBytes);
  Slot masks_ =
      Slot::At(2 * a_.slots * Arguments::kSlotBytes + threadIdx.x * 4);

  Terms gate_[N];
};

template <class T, bool Backward, bool Wide>
__global__ void __launch_bounds__(Arguments::kThreads, 1)
    BatchNorm(const __grid_constant__ Arguments a) {
  const GroupRound* const round = JoinRound(a);
  // Every team takes as many turns, since the whole grid meets in each.
  for (int first = 0; first * a.width * kLanes<T> < a.channels;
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

const void* BatchNormKernel(Element element, bool backward, bool wide) {
  return WithFloat(element, [&]<class T>() {
    return reinterpret_cast<const void*>(
        backward
            ? (wide ? BatchNorm<T, true, true> : BatchNorm<T, true, false>)
            : (wide ? BatchNorm<T, false, true> : BatchNorm<T, false, false>));
  });
}

const void* GroupSumKernel() { return reinterpret_cast<const void*>(GroupSum); }

}  // namespace sednn::gpu
