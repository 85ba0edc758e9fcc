#include "dnn/ops/scale_tiles.h"

#include "dnn/graph/strides.h"
#include "dnn/ops/shape.h"
#include "support/math.h"

namespace sednn {
namespace {

constexpr int64_t kTileLines = 128;
constexpr int64_t kTileScales = 4;

Dims WithLast(Dims dims, int replaced, const Dims& last) {
  dims.resize(dims.size() - replaced);
  dims.insert(dims.end(), last.begin(), last.end());
  return dims;
}

// Permutes the last axes among themselves.
Value TransposeLast(Value x, const Dims& order) {
  if (x.dims().empty()) return x;  // The builder has failed.
  const int first = x.type().rank() - static_cast<int>(order.size());
  Dims all = RowMajorOrder(first);
  for (const int64_t axis : order) all.push_back(first + axis);
  return Transpose(x, all);
}

// Between the tiles and [..., l / 128, l / 32 % 4, l % 32, s / 4, s % 4]. It is
// its own inverse.
Dims TileOrder() { return {0, 3, 2, 1, 4}; }

// As [..., lines, scales].
Dims AsLines(Dims dims, int axis) {
  std::swap(dims.back(), dims.end()[axis]);
  return dims;
}

}  // namespace

Dims ScaleTileDims(const Dims& scales, int axis) {
  const Dims lines = AsLines(scales, axis);
  return WithLast(lines, 2,
                  {CeilDiv(lines.end()[-2], kTileLines),
                   CeilDiv(lines.back(), kTileScales), 32, 4, kTileScales});
}

Dims PaddedScaleDims(const Dims& tiles) {
  return WithLast(
      tiles, 5, {tiles.end()[-5] * kTileLines, tiles.end()[-4] * kTileScales});
}

Value ToScaleTiles(Value scales, int axis) {
  if (axis == -2) scales = TransposeLast(scales, {1, 0});
  const Dims& lines = scales.dims();
  if (lines.empty()) return scales;  // The builder has failed.
  const Dims tiles = ScaleTileDims(lines);
  Dims missing = PaddedScaleDims(tiles);
  for (size_t i = 0; i < lines.size(); ++i) missing[i] -= lines[i];
  const Dims split = WithLast(
      tiles, 5, Permute(Dims(tiles.end() - 5, tiles.end()), TileOrder()));
  return TransposeLast(
      Reshape(Pad(scales, {.after = missing, .value = 1}), split), TileOrder());
}

Value FromScaleTiles(Value tiles, const Dims& dims, int axis) {
  const Value lines = Slice(
      Reshape(TransposeLast(tiles, TileOrder()), PaddedScaleDims(tiles.dims())),
      {.end = AsLines(dims, axis)});
  return axis == -2 ? TransposeLast(lines, {1, 0}) : lines;
}

}  // namespace sednn
