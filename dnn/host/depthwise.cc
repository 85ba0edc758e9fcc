// A depthwise convolution is no product, so its vectors run along the channels.
#include "dnn/host/conv.h"

namespace sednn::host {
namespace {

template <typename T>
void AddProducts(const T* a, const T* b, int64_t count, T* __restrict sum) {
  for (int64_t i = 0; i < count; ++i) sum[i] += a[i] * b[i];
}

template <typename T>
std::vector<T> Transposed(T* matrix, int64_t rows, int64_t columns) {
  std::vector<T> result(rows * columns);
  const TensorType type = {kDTypeOf<T>, {rows, columns}};
  CopyElements({type, {columns, 1}, matrix}, {type, {1, rows}, result.data()});
  return result;
}

template <typename T>
void DepthwiseForward(const ConvImages<T>& conv) {
  const int64_t channels = conv.groups;
  const std::vector<T> w = Transposed(conv.w[0], channels, conv.taps.count());
  const int64_t tiles = CeilDiv(conv.taps.positions(), kTile);
  conv.pool.ParallelFor(tiles, [&](int64_t task) {
    const Span tile = Share(task, tiles, conv.taps.positions());
    std::vector<Taps::Tap> storage;
    ForEachPosition(tile, [&](int64_t at) {
      const auto taps = conv.taps.List(at, storage);
      ForEachRun(channels, [&]<int Width>(int64_t first, Count<Width>) {
        T sums[Width] = {};
        for (const auto [tap, pixel] : taps) {
          const T* const x = conv.x[pixel] + first;
          const T* const weights = &w[tap * channels + first];
          for (int c = 0; c < Width; ++c) sums[c] += x[c] * weights[c];
        }
        std::copy_n(sums, Width, conv.y[at] + first);
      });
    });
  });
}

template <typename T>
void DepthwiseDataGradient(const ConvImages<T>& conv) {
  const int64_t channels = conv.groups;
  const std::vector<T> w = Transposed(conv.w[0], channels, conv.taps.count());
  const std::vector<Taps::Band> bands = conv.taps.Bands(kTile);
  conv.pool.ParallelFor(std::ssize(bands), [&](int64_t task) {
    const Taps::Band band = bands[task];
    std::fill_n(conv.x[band.pixels.start], band.pixels.size * channels, 0);
    ForEachPosition(band.positions, [&](int64_t at) {
      conv.taps.Visit(at, [&](int64_t tap, int64_t pixel) {
        if (!band.Holds(pixel)) return;
        AddProducts(conv.y[at], &w[tap * channels], channels, conv.x[pixel]);
      });
    });
  });
}

template <typename T>
void DepthwiseFilterGradient(const ConvImages<T>& conv) {
  constexpr int64_t kMostParts = 16;
  const int64_t channels = conv.groups, size = conv.taps.count() * channels;
  const auto add = [&](Span positions, T* sum) {
    // A tile's terms are summed apart, which rounds less.
    std::vector<T> terms;
    ForEachTile(positions, [&](Span tile) {
      terms.assign(size, 0);
      ForEachPosition(tile, [&](int64_t at) {
        conv.taps.Visit(at, [&](int64_t tap, int64_t pixel) {
          AddProducts(conv.y[at], conv.x[pixel], channels,
                      &terms[tap * channels]);
        });
      });
      AddRow(terms.data(), size, sum);
    });
  };
  std::vector<T> dw(size);
  SumOverPositions(conv, kMostParts, size, dw.data(), add);
  std::ranges::copy(Transposed(dw.data(), conv.taps.count(), channels),
                    conv.w[0]);
}

}  // namespace

template <typename T>
void RunDepthwise(ConvOp::Pass pass, const ConvImages<T>& conv) {
  if (pass == ConvOp::kDgrad) return DepthwiseDataGradient(conv);
  if (pass == ConvOp::kWgrad) return DepthwiseFilterGradient(conv);
  DepthwiseForward(conv);
}

template void RunDepthwise(ConvOp::Pass, const ConvImages<float>&);
template void RunDepthwise(ConvOp::Pass, const ConvImages<double>&);

}  // namespace sednn::host
