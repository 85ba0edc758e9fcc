// A depthwise convolution is no product, so its vectors run along the channels.
#include <cstring>

#include "dnn/host/conv.h"

namespace sednn::host {
namespace {

// Each tap's weights again and again, so that a vector can span several pixels.
template <typename T>
class RepeatedFilter {
 public:
  explicit RepeatedFilter(const ConvImages<T>& conv)
      : period_(RoundUp(kWidestRun, conv.groups)),
        pitch_(period_ + kWidestRun),
        weights_(conv.taps.count() * pitch_) {
    const int64_t taps = conv.taps.count();
    for (int64_t i = 0; i < pitch_; ++i) {
      const T* const filter = conv.w[i % conv.groups * taps];
      for (int64_t tap = 0; tap < taps; ++tap)
        weights_[tap * pitch_ + i] = filter[tap];
    }
  }

  // As `ForEachRun`, for elements of whole pixels. `visit` also gets a function
  // that gives a tap's weights for the run.
  template <typename Visit>
  void ForEachRun(int64_t count, Visit visit) const {
    int64_t phase = 0;
    host::ForEachRun(count, [&]<int Width>(int64_t first, Count<Width> width) {
      visit(first, width,
            [own = &weights_[phase], pitch = pitch_](int64_t tap) {
              return own + tap * pitch;
            });
      phase += Width;
      if (phase >= period_) phase -= period_;
    });
  }

 private:
  int64_t period_;
  int64_t pitch_;
  std::vector<T> weights_;
};

template <typename T>
void DepthwiseForward(const ConvImages<T>& conv) {
  const int64_t channels = conv.groups;
  const RepeatedFilter<T> filter(conv);
  const auto convolve = [&](const Taps::Stretch& stretch) {
    const auto part = [&](int64_t at, int64_t shift, int64_t count) {
      filter.ForEachRun(count * channels,
                        [&]<int Width>(int64_t first, Count<Width>, auto of) {
                          T sums[Width] = {};
                          const T* const origin = conv.x[shift] + first;
                          for (const auto [tap, pixel] : stretch.taps) {
                            const T* const x = origin + pixel * channels;
                            const T* const weights = of(tap);
                            for (int c = 0; c < Width; ++c)
                              sums[c] += x[c] * weights[c];
                          }
                          std::memcpy(conv.y[at] + first, sums, sizeof(sums));
                        });
    };
    stretch.ForEachPart(stretch.all(), part);
  };
  const int64_t tiles = CeilDiv(conv.taps.positions(), kTile);
  conv.pool.ParallelFor(tiles, [&](int64_t task) {
    conv.taps.ForEachStretch(Share(task, tiles, conv.taps.positions()),
                             convolve);
  });
}

template <typename T>
void DepthwiseDataGradient(const ConvImages<T>& conv) {
  const int64_t channels = conv.groups;
  const RepeatedFilter<T> filter(conv);
  const auto spread = [&](const Taps::Stretch& stretch, Taps::Tap tap,
                          Span some) {
    stretch.ForEachPart(some, [&](int64_t at, int64_t shift, int64_t count) {
      const T* const dy = conv.y[at];
      T* const dx = conv.x[tap.pixel + shift];
      filter.ForEachRun(count * channels,
                        [=]<int Width>(int64_t first, Count<Width>, auto of) {
                          const T* const weights = of(tap.number);
                          SEDNN_INDEPENDENT
#pragma GCC unroll 1
                          for (int c = 0; c < Width; ++c)
                            dx[first + c] += dy[first + c] * weights[c];
                        });
    });
  };
  const std::vector<Taps::Band> bands = conv.taps.Bands(kTile);
  conv.pool.ParallelFor(std::ssize(bands), [&](int64_t task) {
    const Taps::Band band = bands[task];
    std::fill_n(conv.x[band.pixels.start], band.pixels.size * channels, 0);
    conv.taps.ForEachStretch(band.positions, [&](const Taps::Stretch& stretch) {
      for (const Taps::Tap tap : stretch.taps)
        spread(stretch, tap, stretch.Reading(tap, band.pixels));
    });
  });
}

template <typename T>
void DepthwiseFilterGradient(const ConvImages<T>& conv) {
  constexpr int64_t kMostParts = 16;
  const int64_t channels = conv.groups, size = conv.taps.count() * channels;
  const auto add_terms = [&](const Taps::Stretch& stretch, T* terms) {
    ForEachRun(channels, [&]<int Width>(int64_t first, Count<Width>) {
      for (const auto [tap, pixel] : stretch.taps) {
        T sums[Width] = {};
        const T* dy = conv.y[stretch.positions.start] + first;
        const T* const x = conv.x[pixel] + first;
        for (int64_t i = 0; i < stretch.positions.size; ++i, dy += channels) {
          const T* const own = x + i * stretch.step * channels;
          for (int c = 0; c < Width; ++c) sums[c] += dy[c] * own[c];
        }
        AddRow(sums, Width, terms + tap * channels + first);
      }
    });
  };
  const auto add = [&](Span positions, T* sum) {
    // A tile's terms are summed apart, which rounds less.
    std::vector<T> terms;
    ForEachTile(positions, [&](Span tile) {
      terms.assign(size, 0);
      conv.taps.ForEachStretch(tile, [&](const Taps::Stretch& stretch) {
        add_terms(stretch, terms.data());
      });
      AddRow(terms.data(), size, sum);
    });
  };
  std::vector<T> dw(size);
  SumOverPositions(conv, kMostParts, size, dw.data(), add);
  const TensorType type = {kDTypeOf<T>, {conv.taps.count(), channels}};
  CopyElements({type, {channels, 1}, dw.data()},
               {type, {1, conv.taps.count()}, conv.w[0]});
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
