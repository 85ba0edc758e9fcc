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
    const auto& [a, b, c] = axes_;
    const Reach third = c.Split(position);
    const Reach second = b.Split(position);
    const Reach first = a.Split(position);
    for (int64_t i = first.begin; i < first.end; ++i) {
      const int64_t plane = position * a.pixels + first.origin + i * a.dilation;
      for (int64_t j = second.begin; j < second.end; ++j) {
        const int64_t line = plane * b.pixels + second.origin + j * b.dilation;
        for (int64_t k = third.begin; k < third.end; ++k) {
          const int64_t tap = (i * b.taps + j) * c.taps + k;
          visit(flip_ ? count_ - 1 - tap : tap,
                line * c.pixels + third.origin + k * c.dilation);
        }
      }
    }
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
      const int64_t origin = position % positions * stride - padding;
      position /= positions;
      const auto taps_before = [&](int64_t pixel) {
        if (pixel <= origin) return int64_t{0};
        return pixel >= origin + extent() ? taps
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

  std::array<Axis, 3> axes_;  // Those that an image lacks come last.
  int64_t images_;
  int64_t positions_;
  int64_t count_;
  bool flip_;
};

}  // namespace sednn::host
