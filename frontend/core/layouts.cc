#include "frontend/core/layouts.h"

#include <ranges>
#include <tuple>

#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::frontend {
namespace {

// Sizes and strides, from the inside out, once adjoining axes are merged.
std::vector<std::pair<int64_t, int64_t>> MergedAxes(const Shape& shape) {
  std::vector<std::pair<int64_t, int64_t>> runs;
  const Dims order = MemoryOrder(shape.dim, shape.stride);
  for (const int64_t axis : std::views::reverse(order)) {
    if (shape.dim[axis] == 1) continue;
    if (!runs.empty() &&
        shape.stride[axis] == runs.back().first * runs.back().second) {
      runs.back().first *= shape.dim[axis];
    } else {
      runs.emplace_back(shape.dim[axis], shape.stride[axis]);
    }
  }
  return runs;
}

}  // namespace

Dims StridesInOrder(const Dims& dims, const Dims& order) {
  Dims strides(dims.size());
  int64_t stride = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(dims[axis], 1);
  }
  return strides;
}

Dims MemoryOrder(const Dims& dims, const Dims& strides) {
  Dims order = RowMajorOrder(std::ssize(dims));
  std::ranges::stable_sort(order, {}, [&](int64_t axis) {
    return std::tuple(strides[axis] != 0, -strides[axis], dims[axis] == 1);
  });
  return order;
}

Dims RowMajor(const Dims& dims) {
  return StridesInOrder(dims, RowMajorOrder(std::ssize(dims)));
}

Dims ColumnMajor(const Dims& dims) {
  Dims order = RowMajorOrder(std::ssize(dims));
  if (order.size() >= 2) std::swap(order.back(), order[order.size() - 2]);
  return StridesInOrder(dims, order);
}

Dims ChannelsLast(const Dims& dims) {
  if (dims.size() < 3) return RowMajor(dims);
  return StridesInOrder(dims, ChannelsLastOrder(std::ssize(dims)));
}

Layout Like(Dims model, Dims strides) {
  return [model = std::move(model),
          strides = std::move(strides)](const Dims& dims) {
    if (dims.size() != model.size() || dims.size() != strides.size())
      return RowMajor(dims);
    bool fits = dims == model;
    for (size_t i = 0; i < dims.size(); ++i)
      fits = fits && (strides[i] != 0 || dims[i] == 1);
    return fits ? strides : StridesInOrder(dims, MemoryOrder(model, strides));
  };
}

bool IsSameMemory(const Shape& a, const Shape& b) {
  return a.dim.size() == a.stride.size() && b.dim.size() == b.stride.size() &&
         MergedAxes(a) == MergedAxes(b);
}

Shape PackPairs(Shape numbers) {
  for (size_t i = 0; i < numbers.dim.size(); ++i) {
    if (numbers.stride[i] == 1) numbers.dim[i] = CeilDiv(numbers.dim[i], 2);
    numbers.stride[i] = CeilDiv(numbers.stride[i], 2);
  }
  return numbers;
}

Shape UnpackPairs(Shape bytes) {
  if (bytes.dim.empty()) return bytes;
  const Dims axes = RowMajorOrder(std::ssize(bytes.dim));
  const int64_t inner =
      std::ranges::min(std::views::reverse(axes), {}, [&](int64_t axis) {
        return std::pair(bytes.stride[axis] != 1, bytes.dim[axis] == 1);
      });
  for (int64_t& stride : bytes.stride) stride *= 2;
  bytes.dim[inner] *= 2;
  bytes.stride[inner] = 1;
  return bytes;
}

}  // namespace sednn::frontend
