#include <cmath>
#include <optional>

#include "dnn/host/image.h"
#include "dnn/host/taps.h"
#include "support/vectorized.h"

namespace sednn::host {
namespace {

double Divisor(const Pooling& op, const Taps& taps, int64_t position) {
  return static_cast<double>(op.include_padding ? taps.count()
                                                : taps.CountInside(position));
}

template <typename T>
void Average(const Pooling& op, const Taps& taps, const Image<T>& x, Span tile,
             const Image<T>& y) {
  const int64_t channels = x.channels();
  std::vector<double> total;
  for (int64_t at = tile.start; at < tile.end(); ++at) {
    total.assign(channels, 0);
    taps.Visit(at, [&](int64_t, int64_t pixel) {
      AddRow(x[pixel], channels, total.data());
    });
    const double divisor = Divisor(op, taps, at);
    for (int64_t c = 0; c < channels; ++c)
      y[at][c] = static_cast<T>(total[c] / divisor);
  }
}

// Of one position, with the tap that gave it. That is a T, to share a vector's
// width.
template <typename T>
void Maximum(absl::Span<const Taps::Tap> taps, const Image<T>& x, T* most,
             T* chosen) {
  ForEachRun(x.channels(), [&]<int Width>(int64_t first, Count<Width>) {
    T best[Width], where[Width];
    std::fill_n(best, Width, -INFINITY);
    std::fill_n(where, Width, taps.empty() ? 0 : taps[0].number);
    for (const auto [tap, pixel] : taps) {
      const T* const values = x[pixel] + first;
      const auto number = static_cast<T>(tap);
#pragma GCC unroll 1
      for (int c = 0; c < Width; ++c) {
        const T value = values[c], so_far = best[c], previous = where[c];
        const bool wins = (value > so_far) | (value != value);
        best[c] = wins ? value : so_far;
        where[c] = wins ? number : previous;
      }
    }
    std::copy_n(best, Width, most + first);
    std::copy_n(where, Width, chosen + first);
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
  call.pool.ParallelFor(tiles, [&](int64_t task) {
    const Span tile = Share(task, tiles, taps.positions());
    if (op.average) return Vectorized([&] { Average(op, taps, x, tile, y); });
    std::vector<T> unused(x.channels());
    std::vector<Taps::Tap> storage;
    ForEachPosition(tile, [&](int64_t at) {
      Maximum(taps.List(at, storage), x, y[at],
              indices ? (*indices)[at] : unused.data());
    });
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
  const auto spread = [&](const Taps::Band& band, int64_t at) {
    const T* const from = dy[at];
    const T* const chosen = indices ? (*indices)[at] : nullptr;
    const auto divisor = static_cast<T>(indices ? 1 : Divisor(op, taps, at));
    taps.Visit(at, [&](int64_t tap, int64_t pixel) {
      if (!band.Holds(pixel)) return;
      T* __restrict const to = dx[pixel];
      if (chosen == nullptr) {
        for (int64_t c = 0; c < channels; ++c) to[c] += from[c] / divisor;
        return;
      }
      const auto number = static_cast<T>(tap);
      ForEachRun(channels, [=]<int Width>(int64_t first, Count<Width>) {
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
    ForEachPosition(band.positions, [&](int64_t at) { spread(band, at); });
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
