#include "dnn/host/taps.h"

namespace sednn::host {

Taps::Taps(const Window& window, const Dims& x, const Dims& y)
    : innermost_(window.taps.size() > 1 ? 2 : 0),
      images_(x[0]),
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

Taps::Stretch Taps::StretchAt(Span positions, std::vector<Tap>& storage) const {
  if (IsIdentity()) {
    storage = {{0, positions.start}};
    return {positions, storage, 1};
  }
  const auto& [a, b, c] = axes_;
  int64_t image = positions.start;
  const Reach third = c.Split(image);
  const Reach second = b.Split(image);
  const Reach first = a.Split(image);
  storage.resize(first.size() * second.size() * third.size());
  Tap* next = storage.data();
  const int64_t first_tap = flip_ ? count_ - 1 : 0, way = flip_ ? -1 : 1;
  for (int64_t i = first.begin; i < first.end; ++i) {
    const int64_t plane = image * a.pixels + first.origin + i * a.dilation;
    for (int64_t j = second.begin; j < second.end; ++j) {
      const int64_t line = plane * b.pixels + second.origin + j * b.dilation;
      for (int64_t k = third.begin; k < third.end; ++k) {
        const int64_t tap = (i * b.taps + j) * c.taps + k;
        *next++ = {first_tap + way * tap,
                   line * c.pixels + third.origin + k * c.dilation};
      }
    }
  }
  const Axis& axis = axes_[innermost_];
  const Reach& along = innermost_ == 0 ? first : third;
  int64_t length = 1;
  if (along.size() == axis.taps) {
    const int64_t room = axis.pixels - along.origin - axis.extent();
    length = std::min(
        {room / axis.stride + 1, axis.positions - along.index, positions.size});
  }
  return {{positions.start, length}, storage, axis.stride};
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
