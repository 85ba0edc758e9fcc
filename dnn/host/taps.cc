#include "dnn/host/taps.h"

namespace sednn::host {

Taps::Taps(const Window& window, const Dims& x, const Dims& y)
    : images_(x[0]),
      positions_(y[0] * Product(Spatial(y))),
      count_(Product(window.taps)),
      flip_(window.flip) {
  for (size_t i = 0; i < window.taps.size(); ++i) {
    const size_t place = i > 0 && i + 1 == window.taps.size() ? 2 : i;
    axes_[place] = {x[i + 2],         y[i + 2],           window.taps[i],
                    window.stride[i], window.dilation[i], window.padding[i]};
  }
}

bool Taps::IsIdentity() const {
  return std::ranges::all_of(axes_, [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 &&
           axis.pixels == axis.positions;
  });
}

int64_t Taps::CountInside(int64_t position) const {
  int64_t inside = 1;
  for (int i = 2; i >= 0; --i) {
    const Reach reach = axes_[i].Split(position);
    inside *= reach.end - reach.begin;
  }
  return inside;
}

std::vector<Taps::Band> Taps::Bands(int64_t positions) const {
  // A row is an index of the first spatial axis.
  const auto& [rows, b, c] = axes_;
  const int64_t row_pixels = b.pixels * c.pixels;
  const int64_t row_positions = b.positions * c.positions;
  const int64_t shared_rows = (rows.extent() - 1) / rows.stride;
  const int64_t wanted =
      std::max(CeilDiv(positions, row_positions), 8 * shared_rows);
  std::vector<Band> bands;
  if (2 * wanted > rows.positions) {
    const int64_t count =
        CeilDiv(images_, CeilDiv(positions, rows.positions * row_positions));
    for (int64_t i = 0; i < count; ++i) {
      const Span images = Share(i, count, images_);
      bands.push_back({images.Times(rows.pixels * row_pixels),
                       images.Times(rows.positions * row_positions)});
    }
    return bands;
  }
  // Of y's rows, how many start before this row of x.
  const auto starting_before = [&](int64_t row) {
    return std::clamp<int64_t>(CeilDiv(row + rows.padding, rows.stride), 0,
                               rows.positions);
  };
  const int64_t count = std::min(rows.positions / wanted, rows.pixels);
  for (int64_t image = 0; image < images_; ++image) {
    for (int64_t i = 0; i < count; ++i) {
      const auto [start, size] = Share(i, count, rows.pixels);
      const int64_t first = starting_before(start - rows.extent() + 1);
      const Span of_x = {image * rows.pixels + start, size};
      const Span of_y = {image * rows.positions + first,
                         starting_before(start + size) - first};
      bands.push_back({of_x.Times(row_pixels), of_y.Times(row_positions)});
    }
  }
  return bands;
}

}  // namespace sednn::host
