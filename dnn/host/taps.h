#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "dnn/host/blocks.h"
#include "dnn/ops/window.h"
#include "support/vectorized.h"

namespace sednn::host {

inline constexpr int kWidestRun = 64;

// Calls `visit(first, width)` for runs that cover `count` channels. Each width
// is a constant, so that a short rest is vector code too.
template <typename Visitor>
void ForEachRun(int64_t count, Visitor visit) {
  int64_t at = 0;
  const auto take = [&]<int Width>(Count<Width> width) {
    for (; at + Width <= count; at += Width) visit(at, width);
  };
  take(Count<kWidestRun>());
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
  };

  struct Tap {
    int64_t number;
    int64_t pixel;  // That it reads at a stretch's first position.
  };

  // Neighbouring positions at which the same taps lie inside x.
  struct Stretch {
    // Its positions, counted from its first, at which `tap` reads `pixels`.
    Span Reading(const Tap& tap, Span pixels) const {
      const auto before = [&](int64_t pixel) {
        const int64_t distance = pixel - tap.pixel;
        if (distance <= 0) return int64_t{0};
        return distance > (positions.size - 1) * step ? positions.size
                                                      : CeilDiv(distance, step);
      };
      return {before(pixels.start),
              before(pixels.end()) - before(pixels.start)};
    }

    // Calls `visit(position, shift, count)` for parts of `some` of those, whose
    // pixels lie together too. They are `shift` past those of the taps.
    template <typename Visitor>
    void ForEachPart(Span some, Visitor visit) const {
      const int64_t count = step == 1 ? some.size : 1;
      for (int64_t i = some.start; i < some.end(); i += count)
        visit(positions.start + i, i * step, count);
    }
    Span all() const { return {0, positions.size}; }

    Span positions;
    absl::Span<const Tap> taps;
    int64_t step;  // From a tap's pixel to that at the next position.
  };

  Taps(const Window& window, const Dims& x, const Dims& y);

  int64_t positions() const { return positions_; }
  int64_t count() const { return count_; }
  Span pixels() const {
    return {0, images_ * axes_[0].pixels * axes_[1].pixels * axes_[2].pixels};
  }
  // Whether each position reads the pixel of its number, and no other.
  bool IsIdentity() const;

  // Divides x among tasks that add to it. Each has about `positions`, and more
  // where neighbours would share too many.
  std::vector<Band> Bands(int64_t positions) const;

  // Calls `visit(stretch)` for all of the positions, in vector code.
  template <typename Visitor>
  void ForEachStretch(Span positions, Visitor visit) const {
    std::vector<Tap> storage;
    ForEachTile(positions, [&](Span tile) {
      Vectorized([&] {
        for (int64_t at = tile.start; at < tile.end();) {
          const Stretch stretch = StretchAt({at, tile.end() - at}, storage);
          visit(stretch);
          at = stretch.positions.end();
        }
      });
    });
  }

  // Calls `visit(position, tap, pixel)` for each tap that reads `pixels`.
  template <typename Visitor>
  void ForEachTap(Span positions, Span pixels, Visitor visit) const {
    ForEachStretch(positions, [&](const Stretch& stretch) {
      const int64_t first = stretch.positions.start, step = stretch.step;
      for (const Tap tap : stretch.taps) {
        const Span some = stretch.Reading(tap, pixels);
        for (int64_t i = some.start; i < some.end(); ++i)
          visit(first + i, tap.number, tap.pixel + i * step);
      }
    });
  }

 private:
  // The taps [begin, end) are inside, and tap 0 is at `origin`.
  struct Reach {
    int64_t size() const { return end - begin; }

    int64_t index;  // Of the position.
    int64_t origin;
    int64_t begin;
    int64_t end;
  };

  struct Axis {
    // Takes its own index off the end of `position`.
    Reach Split(int64_t& position) const {
      int64_t index = 0;
      if (positions > 1) {
        index = position % positions;
        position /= positions;
      }
      const int64_t origin = index * stride - padding;
      const auto taps_before = [&](int64_t pixel) {
        if (pixel <= origin) return int64_t{0};
        if (pixel >= origin + extent()) return taps;
        return dilation == 1 ? pixel - origin
                             : CeilDiv(pixel - origin, dilation);
      };
      return {index, origin, taps_before(0), taps_before(pixels)};
    }
    int64_t extent() const { return (taps - 1) * dilation + 1; }

    int64_t pixels = 1;
    int64_t positions = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding = 0;
  };

  // The longest that starts these positions.
  Stretch StretchAt(Span positions, std::vector<Tap>& storage) const;

  std::array<Axis, 3> axes_;  // An image of two lacks the middle one.
  int innermost_;             // Of the axes that the image has.
  int64_t images_;
  int64_t positions_;
  int64_t count_;
  bool flip_;
};

}  // namespace sednn::host
