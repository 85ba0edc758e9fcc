// Convolutions whose groups give few channels, for which patches would cost
// more than the products. A vector runs along a group's results, and a table
// says where each tap's operand lies.
#include <cmath>
#include <cstring>

#include "dnn/host/conv.h"

namespace sednn::host {
namespace {

constexpr int64_t kWidestGroup = 32;
constexpr int64_t kSparsestTable = 5;
constexpr int64_t kLargestTable = 1 << 20;
// Of sums that stay in registers, also with AVX2.
constexpr int kRows = 6;
constexpr int kVectorBytes = 64;

template <typename T>
constexpr int64_t kLanes = kVectorBytes / sizeof(T);

// Without a call of `memmove`, which would take longer than the copy.
template <typename T>
void CopyShort(const T* from, int64_t count, T* to) {
  ForEachRun(count, [=]<int Width>(int64_t first, Count<Width>) {
    std::memcpy(to + first, from + first, Width * sizeof(T));
  });
}

template <typename T>
class Sums {
 public:
  // Adds `factor(row)` times the lanes at `vector` to each row.
  template <typename Factor>
  void Add(const T* vector, Factor factor) {
    Vector lanes;
    std::memcpy(&lanes, vector, sizeof(lanes));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) rows_[row] += factor(row) * lanes;
  }

  void CopyTo(T (&values)[kRows][kLanes<T>]) const {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vector lanes = rows_[row];
      std::memcpy(values[row], &lanes, sizeof(lanes));
    }
  }

 private:
  using Vector [[gnu::vector_size(kVectorBytes)]] = T;

  Vector rows_[kRows] = {};
};

// For each of some results and each tap, a pixel's channels, or zeros.
template <typename T>
class TapTable {
 public:
  TapTable(int64_t results, int64_t taps, int64_t channels)
      : taps_(taps),
        zeros_(channels),
        pixels_(RoundUp(results, kRows) * taps, zeros_.data()) {}

  const T*& at(int64_t result, int64_t tap) {
    return pixels_[result * taps_ + tap];
  }
  const T* at(int64_t result, int64_t tap) const {
    return pixels_[result * taps_ + tap];
  }
  const T* zeros() const { return zeros_.data(); }

 private:
  int64_t taps_;
  std::vector<T> zeros_;
  std::vector<const T*> pixels_;
};

template <typename T>
TapTable<T> PixelsOf(const ConvImages<T>& conv, Span positions) {
  TapTable<T> table(positions.size, conv.taps.count(), conv.x.channels());
  conv.taps.ForEachTap(positions, conv.taps.pixels(),
                       [&](int64_t at, int64_t tap, int64_t pixel) {
                         table.at(at - positions.start, tap) = conv.x[pixel];
                       });
  return table;
}

// The filter for a pass that gives `width` channels of each group from `depth`.
template <typename T>
class PackedFilter {
 public:
  // `weight(group, result, tap, operand)` counts channels within the group.
  template <typename Weight>
  PackedFilter(const ConvImages<T>& conv, int64_t width, int64_t depth,
               Weight weight)
      : groups_(conv.groups),
        taps_(conv.taps.count()),
        width_(width),
        depth_(depth),
        weights_(groups_ * RoundUp(width, kLanes<T>) * taps_ * depth) {
    T* to = weights_.data();
    ForEachVector([&](int64_t group, Span lanes) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t k = 0; k < depth_; ++k, to += kLanes<T>) {
          for (int64_t l = 0; l < lanes.size; ++l)
            to[l] = weight(group, lanes.start + l, tap, k);
        }
      }
    });
  }

  // Sets `count` pixels from `results` on.
  void Apply(const TapTable<T>& table, int64_t count, T* results) const {
    const T* weights = weights_.data();
    ForEachVector([&](int64_t group, Span lanes) {
      Vectorized([&] {
        for (int64_t first = 0; first < count; first += kRows) {
          T sums[kRows][kLanes<T>];
          Sum(table, first, group, weights).CopyTo(sums);
          for (int64_t i = first; i < std::min(first + kRows, count); ++i) {
            T* const to =
                results + (i * groups_ + group) * width_ + lanes.start;
            CopyShort(sums[i - first], lanes.size, to);
          }
        }
      });
      weights += taps_ * depth_ * kLanes<T>;
    });
  }

 private:
  template <typename Visit>
  void ForEachVector(Visit visit) const {
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t at = 0; at < width_ && CheckCancelled().ok();
           at += kLanes<T>)
        visit(group, Span{at, std::min(kLanes<T>, width_ - at)});
    }
  }

  Sums<T> Sum(const TapTable<T>& table, int64_t first, int64_t group,
              const T* weights) const {
    Sums<T> sums;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const T* pixels[kRows];
      bool is_outside = true;
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        pixels[row] = table.at(first + row, tap);
        is_outside &= pixels[row] == table.zeros();
      }
      if (is_outside) continue;
      for (int64_t k = 0; k < depth_; ++k) {
        sums.Add(weights + (tap * depth_ + k) * kLanes<T>,
                 [&](int row) { return pixels[row][group * depth_ + k]; });
      }
    }
    return sums;
  }

  int64_t groups_;
  int64_t taps_;
  int64_t width_;
  int64_t depth_;
  std::vector<T> weights_;
};

template <typename T>
void NarrowForward(const ConvImages<T>& conv) {
  const int64_t filters = conv.y.channels() / conv.groups;
  const PackedFilter<T> filter(
      conv, filters, conv.w.channels(),
      [&](int64_t group, int64_t f, int64_t tap, int64_t c) {
        return conv.w[(group * filters + f) * conv.taps.count() + tap][c];
      });
  const int64_t tiles = CeilDiv(conv.taps.positions(), kTile / 2);
  conv.pool.ParallelFor(tiles, [&](int64_t task) {
    const Span tile = Share(task, tiles, conv.taps.positions());
    filter.Apply(PixelsOf(conv, tile), tile.size, conv.y[tile.start]);
  });
}

template <typename T>
void NarrowDataGradient(const ConvImages<T>& conv) {
  const int64_t filters = conv.y.channels() / conv.groups;
  const PackedFilter<T> filter(
      conv, conv.w.channels(), filters,
      [&](int64_t group, int64_t c, int64_t tap, int64_t f) {
        return conv.w[(group * filters + f) * conv.taps.count() + tap][c];
      });
  const std::vector<Taps::Band> bands = conv.taps.Bands(kTile);
  conv.pool.ParallelFor(std::ssize(bands), [&](int64_t task) {
    const Taps::Band& band = bands[task];
    TapTable<T> table(band.pixels.size, conv.taps.count(), conv.y.channels());
    conv.taps.ForEachTap(band.positions, band.pixels,
                         [&](int64_t at, int64_t tap, int64_t pixel) {
                           table.at(pixel - band.pixels.start, tap) =
                               conv.y[at];
                         });
    filter.Apply(table, band.pixels.size, conv.x[band.pixels.start]);
  });
}

// Adds to the gradients of a vector of filters, from their `dy` at each result.
template <typename T>
void AddFilterTerms(const ConvImages<T>& conv, const TapTable<T>& table,
                    const std::vector<T>& dy, int64_t group, Span filters,
                    T* dw) {
  const int64_t taps = conv.taps.count(), channels = conv.w.channels();
  const int64_t results = std::ssize(dy) / kLanes<T>;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t first = 0; first < channels; first += kRows) {
      int64_t channel[kRows];
      for (int row = 0; row < kRows; ++row)
        channel[row] = group * channels + std::min(first + row, channels - 1);
      Sums<T> sums;
      for (int64_t i = 0; i < results; ++i) {
        const T* const pixel = table.at(i, tap);
        sums.Add(&dy[i * kLanes<T>],
                 [&](int row) { return pixel[channel[row]]; });
      }
      T terms[kRows][kLanes<T>];
      sums.CopyTo(terms);
      for (int64_t f = 0; f < filters.size; ++f) {
        T* const to = dw + ((filters.start + f) * taps + tap) * channels;
        for (int64_t c = first; c < std::min(first + kRows, channels); ++c)
          to[c] += terms[c - first][f];
      }
    }
  }
}

template <typename T>
void NarrowFilterGradient(const ConvImages<T>& conv) {
  constexpr int64_t kMostParts = 16;
  const int64_t filters = conv.y.channels() / conv.groups;
  const int64_t vectors = CeilDiv(filters, kLanes<T>);
  const auto add = [&](Span positions, T* dw) {
    ForEachTile(positions, [&](Span tile) {
      const TapTable<T> table = PixelsOf(conv, tile);
      conv.pool.ParallelFor(conv.groups * vectors, [&](int64_t task) {
        const int64_t group = task / vectors;
        const Span own =
            Share(task % vectors, vectors, filters).After(group * filters);
        std::vector<T> dy(tile.size * kLanes<T>);
        for (int64_t i = 0; i < tile.size; ++i) {
          CopyShort(conv.y[tile.start + i] + own.start, own.size,
                    &dy[i * kLanes<T>]);
        }
        Vectorized([&] { AddFilterTerms(conv, table, dy, group, own, dw); });
      });
    });
  };
  SumOverPositions(conv, kMostParts,
                   conv.y.channels() * conv.taps.count() * conv.w.channels(),
                   conv.w[0], add);
}

}  // namespace

template <typename T>
bool IsNarrow(ConvOp::Pass pass, const ConvImages<T>& conv) {
  const Image<T>& result = pass == ConvOp::kDgrad ? conv.x : conv.y;
  if (result.channels() > kWidestGroup * conv.groups) return false;
  if (pass == ConvOp::kWgrad) return true;
  // Under a long stride or window, a band's table would be sparse or huge.
  const auto is_wasteful = [&](const Taps::Band& band) {
    return band.pixels.size > kSparsestTable * band.positions.size ||
           band.pixels.size * conv.taps.count() > kLargestTable;
  };
  if (pass == ConvOp::kDgrad &&
      std::ranges::any_of(conv.taps.Bands(kTile), is_wasteful))
    return false;
  // The table's zeros would spread a NaN of the filter, or skip it.
  return std::all_of(conv.w[0], conv.w[conv.y.channels() * conv.taps.count()],
                     [](T weight) { return std::isfinite(weight); });
}

template <typename T>
void RunNarrow(ConvOp::Pass pass, const ConvImages<T>& conv) {
  if (pass == ConvOp::kDgrad) return NarrowDataGradient(conv);
  if (pass == ConvOp::kWgrad) return NarrowFilterGradient(conv);
  NarrowForward(conv);
}

template bool IsNarrow(ConvOp::Pass, const ConvImages<float>&);
template bool IsNarrow(ConvOp::Pass, const ConvImages<double>&);
template void RunNarrow(ConvOp::Pass, const ConvImages<float>&);
template void RunNarrow(ConvOp::Pass, const ConvImages<double>&);

}  // namespace sednn::host
