// For rewrites that split an op along its batch.
#pragma once

#include <vector>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"

namespace sednn {

// What a vendor kernel can count.
inline constexpr int64_t kMaxSamples = 65535;
// Past this many, one plain kernel is better than a huge graph.
inline constexpr int64_t kMaxParts = 64;

inline Value Samples(Value x, int64_t first, int64_t count) {
  SliceOp slice = {Dims(x.dims().size()), x.dims()};
  slice.start[0] = first;
  slice.end[0] = first + count;
  return Slice(x, slice);
}

inline Value Sum(const std::vector<Value>& parts) {
  Value sum = Widen(parts[0]);
  for (size_t i = 1; i < parts.size(); ++i) sum = sum + Widen(parts[i]);
  return Convert(sum, parts[0].dtype());
}

}  // namespace sednn
