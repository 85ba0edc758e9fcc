#include "cuda/codegen/panel_maps.h"

namespace sednn::gpu {

PanelMap PanelMap::Of(DType dtype, Dims dims, Dims strides, int box_rows,
                      bool ragged) {
  constexpr uint32_t kPanelRowBytes = 128;
  const int width = ByteWidth(dtype);
  strides.insert(strides.begin(), 4 - dims.size(), 0);
  dims.insert(dims.begin(), 4 - dims.size(), 1);
  const auto size = [&](int axis) { return static_cast<uint64_t>(dims[axis]); };
  const auto pitch = [&](int axis) {
    return static_cast<uint64_t>(dims[axis] == 1 ? kFullAlignment
                                                 : strides[axis] * width);
  };
  TensorMapLayout map = {
      .element_bytes = width,
      .dims = {size(3), size(2), 1, size(1), size(0)},
      .strides = {pitch(2), pitch(2), pitch(1), pitch(0)},
      .box = {kPanelRowBytes / width, static_cast<uint32_t>(box_rows), 1, 1, 1},
      .swizzle_bytes = kPanelRowBytes};
  if (!ragged) return {map};
  // 2^30 steps of 2^34 bytes make 2^64, which is 0.
  map.dims = {size(3), uint64_t{1} << 30, uint64_t{1} << 31, size(1),
              uint64_t{1} << 31};
  map.strides = {pitch(2), kFullAlignment, pitch(1),
                 kMostRaggedBytes - pitch(2)};
  return {map, static_cast<int64_t>(pitch(2)) / kFullAlignment,
          static_cast<int64_t>(pitch(0)) / kFullAlignment};
}

std::string PanelMap::Write(Emitter& e, int operand) const {
  const std::string row = e.Argument(row_words);
  const std::string outer = e.Argument(outer_words);
  return absl::StrCat("{", e.TensorMapOf(operand, layout), ", int(", row,
                      "), int(", outer, ")}");
}

}  // namespace sednn::gpu
