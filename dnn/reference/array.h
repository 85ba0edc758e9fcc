#pragma once

#include <algorithm>
#include <vector>

#include "dnn/graph/tensor_type.h"

namespace sednn::reference {

// Steps `index` to the next in row-major order; false after the last.
inline bool Advance(Dims& index, const Dims& dims) {
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

template <typename Visitor>
void ForEachIndex(const Dims& dims, Visitor visit) {
  if (Product(dims) == 0) return;
  Dims index(dims.size());
  do {
    visit(index);
  } while (Advance(index, dims));
}

struct Array {
  // Broadcasts: extra leading entries, and those of size-1 axes, are ignored.
  int64_t Offset(const Dims& index) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const int64_t i = index[index.size() - dims.size() + axis];
      offset = offset * dims[axis] + (dims[axis] == 1 ? 0 : i);
    }
    return offset;
  }
  double operator[](const Dims& index) const { return data[Offset(index)]; }
  double& operator[](const Dims& index) { return data[Offset(index)]; }

  bool Contains(const Dims& index) const {
    return std::ranges::equal(index, dims, [](int64_t i, int64_t size) {
      return i >= 0 && i < size;
    });
  }

  DType dtype = kF64;
  Dims dims;
  std::vector<double> data;
};

using Arrays = std::vector<const Array*>;

}  // namespace sednn::reference
