#pragma once

#include <algorithm>
#include <vector>

#include "dnn/graph/number.h"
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
  Array() = default;
  // Of zeros.
  explicit Array(const TensorType& type)
      : dtype(type.dtype),
        dims(type.dims),
        data(type.elements()),
        integers(dtype == kI64 ? data.size() : 0) {}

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

  Number Exact(int64_t offset) const {
    return dtype == kI64 ? Number(integers[offset]) : Number(data[offset]);
  }
  Number Exact(const Dims& index) const { return Exact(Offset(index)); }
  // Rounds an integer to its type. A float keeps all its bits.
  void Set(int64_t offset, Number value) {
    if (!IsFloat(dtype)) value = value.RoundedTo(dtype);
    data[offset] = value.real();
    if (dtype == kI64) integers[offset] = value.integer();
  }

  bool Contains(const Dims& index) const {
    return std::ranges::equal(index, dims, [](int64_t i, int64_t size) {
      return i >= 0 && i < size;
    });
  }

  DType dtype = kF64;
  Dims dims;
  std::vector<double> data;
  std::vector<int64_t> integers;  // For i64, of which `data` may lack bits.
};

using Arrays = std::vector<const Array*>;

}  // namespace sednn::reference
