#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "dnn/host/blocks.h"
#include "dnn/ops/window.h"
#include "support/vectorized.h"

namespace sednn::host {

// Calls `visit(position)` for each, in vector code.
template <typename Visitor>
void ForEachPosition(Span positions, Visitor visit) {
  ForEachTile(positions, [&](Span tile) {
    Vectorized([&] {
      for (int64_t at = tile.start; at < tile.end(); ++at) visit(at);
    });
  });
}

// Calls `visit(first, width)` for runs that cover `count` channels. Each width
// is a constant, so that a short rest is vector code too.
template <typename Visitor>
void ForEachRun(int64_t count, Visitor visit) {
  int64_t at = 0;
  const auto take = [&]<int Width>(Count<Width> width) {
    for (; at + Width <= count; at += Width) visit(at, width);
  };
  take(Count<64>());
  take(Count<16>());
  take(Count<8>());
  take(Count<4>());
  take(Count<1>());
}

// Which pixels of x a window reads at each position of y. Both are images
// [N, C, spatial...], and both numbers count through the batch.
class Taps {
 public:
  // Pixels of x, and all the positions that read them.
  struct Band {
    Span pixels;
    Span positions;

    bool Holds(int64_t pixel) const {
      return pixel >= pixels.start && pixel < pixels.end();
    }
  };

  Taps(const Window& window, const Dims& x, const Dims& y);

  int64_t positions() const { return positions_; }
  int64_t count() const { return count_; }
  // Whether each position reads the pixel of its number, and no other.
  bool IsIdentity() const;

  // Divides x among tasks that add to it. Each has about `positions`, and more
  // where neighbours would share too many.
  std::vector<Band> Bands(int64_t positions) const;

  // Calls `visit(tap, pixel)` for each tap that lies inside x.
  template <typename Visitor>
  void Visit(int64_t position, Visitor visit) const {
    // Copies, which the compiler need not load again after each visit.
    const auto [a, b, c] = axes_;
    const int64_t first_tap = flip_ ? count_ - 1 : 0, way = flip_ ? -1 : 1;
    const Reach third = c.Split(position);
    const Reach second = b.Split(position);
    const Reach first = a.Split(position);
    for (int64_t i = first.begin; i < first.end; ++i) {
      const int64_t plane = position * a.pixels + first.origin + i * a.dilation;
      for (int64_t j = second.begin; j < second.end; ++j) {
        const int64_t line = plane * b.pixels + second.origin + j * b.dilation;
        for (int64_t k = third.begin; k < third.end; ++k) {
          const int64_t tap = (i * b.taps + j) * c.taps + k;
          visit(first_tap + way * tap,
                line * c.pixels + third.origin + k * c.dilation);
        }
      }
    }
  }

  // The same, as a list.
  struct Tap {
    int64_t number;
    int64_t pixel;
  };
  absl::Span<const Tap> List(int64_t position,
                             std::vector<Tap>& storage) const {
    storage.clear();
    Visit(position,
          [&](int64_t tap, int64_t pixel) { storage.push_back({tap, pixel}); });
    return storage;
  }

  // How many of them there are.
  int64_t CountInside(int64_t position) const;

 private:
  // The taps [begin, end) are inside, and tap 0 is at `origin`.
  struct Reach {
    int64_t origin;
    int64_t begin;
    int64_t end;
  };

  struct Axis {
    // Takes its own index off the end of `position`.
    Reach Split(int64_t& position) const {
      int64_t origin = -padding;
      if (positions > 1) {
        origin += position % positions * stride;
        position /= positions;
      }
      const auto taps_before = [&](int64_t pixel) {
        if (pixel <= origin) return int64_t{0};
        if (pixel >= origin + extent()) return taps;
        return dilation == 1 ? pixel - origin
                             : CeilDiv(pixel - origin, dilation);
      };
      return {origin, taps_before(0), taps_before(pixels)};
    }
    int64_t extent() const { return (taps - 1) * dilation + 1; }

    int64_t pixels = 1;
    int64_t positions = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding = 0;
  };

  std::array<Axis, 3> axes_;  // An image of two lacks the middle one.
  int64_t images_;
  int64_t positions_;
  int64_t count_;
  bool flip_;
};

}  // namespace sednn::host
