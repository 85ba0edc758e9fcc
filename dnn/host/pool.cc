#include <cmath>
#include <cstring>
#include <optional>

#include "dnn/host/image.h"
#include "dnn/host/taps.h"
#include "support/vectorized.h"

namespace sednn::host {
namespace {

using Tap = Taps::Tap;

double Divisor(const Pooling& op, const Taps& taps,
               const Taps::Stretch& stretch) {
  return static_cast<double>(op.include_padding ? taps.count()
                                                : std::ssize(stretch.taps));
}

// Of `count` elements, which read x `shift` pixels past the taps.
template <typename T>
void Average(absl::Span<const Tap> taps, const Image<T>& x, int64_t shift,
             int64_t count, double divisor, T* y) {
  ForEachRun(count, [&]<int Width>(int64_t first, Count<Width>) {
    double sums[Width] = {};
    for (const Tap& tap : taps)
      AddRow(x[tap.pixel + shift] + first, Width, sums);
    for (int c = 0; c < Width; ++c)
      y[first + c] = static_cast<T>(sums[c] / divisor);
  });
}

// Likewise, and unless `chosen` is null, the tap that gave each. That is a T,
// to share a vector's width.
template <typename T>
void Maximum(absl::Span<const Tap> taps, const Image<T>& x, int64_t shift,
             int64_t count, T* most, T* chosen) {
  ForEachRun(count, [&]<int Width>(int64_t first, Count<Width>) {
    T best[Width], where[Width];
    std::fill_n(best, Width, -INFINITY);
    std::fill_n(where, Width, taps.empty() ? 0 : taps[0].number);
    for (const auto [tap, pixel] : taps) {
      const T* const values = x[pixel + shift] + first;
      const auto number = static_cast<T>(tap);
#pragma GCC unroll 1
      for (int c = 0; c < Width; ++c) {
        const T value = values[c], so_far = best[c], previous = where[c];
        const bool wins = (value > so_far) | (value != value);
        best[c] = wins ? value : so_far;
        where[c] = wins ? number : previous;
      }
    }
    std::memcpy(most + first, best, sizeof(best));
    if (chosen != nullptr) std::memcpy(chosen + first, where, sizeof(where));
  });
}

template <typename T>
void RunPool(const PoolOp& op, const Call& call) {
  const Taps taps(op.motion(), call.in[0].type.dims, call.out[0].type.dims);
  const Image<T> x = Image<T>::Read(call.in[0], call.pool);
  const Image<T> y(call.out[0]);
  std::optional<Image<T>> indices;
  if (!op.average && call.out[1].data != nullptr) indices.emplace(call.out[1]);
  constexpr int64_t kElementsPerTask = 1 << 16;
  const int64_t tiles =
      CeilDiv(taps.positions(),
              CeilDiv(CeilDiv(kElementsPerTask, x.channels()), taps.count()));
  const auto pool = [&](const Taps::Stretch& stretch) {
    const auto part = [&](int64_t at, int64_t shift, int64_t count) {
      count *= x.channels();
      if (op.average) {
        Average(stretch.taps, x, shift, count, Divisor(op, taps, stretch),
                y[at]);
      } else {
        Maximum(stretch.taps, x, shift, count, y[at],
                indices ? (*indices)[at] : nullptr);
      }
    };
    stretch.ForEachPart(stretch.all(), part);
  };
  call.pool.ParallelFor(tiles, [&](int64_t task) {
    taps.ForEachStretch(Share(task, tiles, taps.positions()), pool);
  });
  y.Store(call.pool);
  if (indices) indices->Store(call.pool);
}

template <typename T>
void RunPoolBackward(const PoolBackwardOp& op, const Call& call) {
  const Taps taps(op.motion(), op.input, call.in[0].type.dims);
  const Image<T> dy = Image<T>::Read(call.in[0], call.pool);
  std::optional<Image<T>> indices;
  if (!op.average) indices = Image<T>::Read(call.in[1], call.pool);
  const Image<T> dx(call.out[0]);
  const int64_t channels = dx.channels();
  const auto spread = [&](const Taps::Stretch& stretch, Tap tap, Span some) {
    const auto share = static_cast<T>(1 / Divisor(op, taps, stretch));
    const auto number = static_cast<T>(tap.number);
    stretch.ForEachPart(some, [&](int64_t at, int64_t shift, int64_t count) {
      const T* const from = dy[at];
      const T* const chosen = indices ? (*indices)[at] : nullptr;
      T* const to = dx[tap.pixel + shift];
      ForEachRun(count * channels, [=]<int Width>(int64_t first, Count<Width>) {
        if (chosen == nullptr) {
          SEDNN_INDEPENDENT
#pragma GCC unroll 1
          for (int c = 0; c < Width; ++c)
            to[first + c] += from[first + c] * share;
          return;
        }
        SEDNN_INDEPENDENT
#pragma GCC unroll 1
        for (int c = 0; c < Width; ++c) {
          const T term = from[first + c];
          to[first + c] += chosen[first + c] == number ? term : 0;
        }
      });
    });
  };
  const std::vector<Taps::Band> bands = taps.Bands(kTile);
  call.pool.ParallelFor(std::ssize(bands), [&](int64_t task) {
    const Taps::Band band = bands[task];
    std::fill_n(dx[band.pixels.start], band.pixels.size * channels, 0);
    taps.ForEachStretch(band.positions, [&](const Taps::Stretch& stretch) {
      for (const Tap tap : stretch.taps)
        spread(stretch, tap, stretch.Reading(tap, band.pixels));
    });
  });
  dx.Store(call.pool);
}

}  // namespace

void Run(const PoolOp& op, const Call& call) {
  // Past this, a float does not hold the number of a tap.
  const bool wide = NeedsDouble(call) || Product(op.window) > 1 << 24;
  (wide ? RunPool<double> : RunPool<float>)(op, call);
}

void Run(const PoolBackwardOp& op, const Call& call) {
  // A float loses too much over a long sum.
  const bool wide = NeedsDouble(call) || Product(op.window) > 256;
  (wide ? RunPoolBackward<double> : RunPoolBackward<float>)(op, call);
}

}  // namespace sednn::host
