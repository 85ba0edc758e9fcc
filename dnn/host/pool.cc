#include <cmath>
#include <optional>
#include <utility>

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

// Of one position, with the tap that gave it.
template <typename T>
void Maximum(const Taps& taps, const Image<T>& x, int64_t position,
             T* __restrict most, int64_t* __restrict chosen) {
  const int64_t channels = x.channels();
  std::fill_n(most, channels, -INFINITY);
  std::fill_n(chosen, channels, 0);
  bool first = true;
  taps.Visit(position, [&](int64_t tap, int64_t pixel) {
    const T* const values = x[pixel];
    if (std::exchange(first, false)) {
      std::copy_n(values, channels, most);
      std::fill_n(chosen, channels, tap);
      return;
    }
    for (int64_t c = 0; c < channels; ++c) {
      const T value = values[c], best = most[c];
      const int64_t previous = chosen[c];
      const bool wins = value > best || value != value;
      most[c] = wins ? value : best;
      chosen[c] = wins ? tap : previous;
    }
  });
}

template <typename T>
void RunPool(const PoolOp& op, const Call& call) {
  const Taps taps(op.motion(), call.in[0].type.dims, call.out[0].type.dims);
  const Image<T> x = Image<T>::Read(call.in[0], call.pool);
  const Image<T> y(call.out[0]);
  std::optional<Image<int64_t>> indices;
  if (!op.average && call.out[1].data != nullptr) indices.emplace(call.out[1]);
  constexpr int64_t kElementsPerTask = 1 << 16;
  const int64_t tiles =
      CeilDiv(taps.positions(),
              CeilDiv(CeilDiv(kElementsPerTask, x.channels()), taps.count()));
  call.pool.ParallelFor(tiles, [&](int64_t task) {
    const Span tile = Share(task, tiles, taps.positions());
    if (op.average) return Vectorized([&] { Average(op, taps, x, tile, y); });
    Dims unused(x.channels());
    ForEachPosition(tile, [&](int64_t at) {
      Maximum(taps, x, at, y[at], indices ? (*indices)[at] : unused.data());
    });
  });
  y.Store(call.pool);
  if (indices) indices->Store(call.pool);
}

template <typename T>
void RunPoolBackward(const PoolBackwardOp& op, const Call& call) {
  const Taps taps(op.motion(), op.input, call.in[0].type.dims);
  const Image<T> dy = Image<T>::Read(call.in[0], call.pool);
  std::optional<Image<int64_t>> indices;
  if (!op.average) indices = Image<int64_t>::Read(call.in[1], call.pool);
  const Image<T> dx(call.out[0]);
  const int64_t channels = dx.channels();
  const auto spread = [&](const Taps::Band& band, int64_t at) {
    const T* const from = dy[at];
    const int64_t* const chosen = indices ? (*indices)[at] : nullptr;
    const auto divisor = static_cast<T>(indices ? 1 : Divisor(op, taps, at));
    taps.Visit(at, [&](int64_t tap, int64_t pixel) {
      if (!band.Holds(pixel)) return;
      T* __restrict const to = dx[pixel];
      if (chosen == nullptr) {
        for (int64_t c = 0; c < channels; ++c) to[c] += from[c] / divisor;
        return;
      }
      for (int64_t c = 0; c < channels; ++c) {
        const T term = from[c];
        to[c] += chosen[c] == tap ? term : 0;
      }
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
  (NeedsDouble(call) ? RunPool<double> : RunPool<float>)(op, call);
}

void Run(const PoolBackwardOp& op, const Call& call) {
  // A float loses too much over a long sum.
  const bool wide = NeedsDouble(call) || Product(op.window) > 256;
  (wide ? RunPoolBackward<double> : RunPoolBackward<float>)(op, call);
}

}  // namespace sednn::host
