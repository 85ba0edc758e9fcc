// What the kernels of the norms share.
#pragma once

#include <vector>

#include "dnn/host/dense_lines.h"

namespace sednn::host {

// In row-major order.
inline std::vector<float> ReadFloats(const TensorView& x) {
  std::vector<float> values(x.type.elements());
  CopyElements(
      x, {{kF32, x.type.dims}, RowMajorStrides(x.type.dims), values.data()});
  return values;
}

template <typename T>
void WriteIfUsed(std::vector<T>& values, const TensorView& to) {
  if (to.data == nullptr) return;
  const Dims& dims = to.type.dims;
  CopyElements({{kDTypeOf<T>, dims}, RowMajorStrides(dims), values.data()}, to);
}

// Layer and RMS norms. row_norms.cc
void NormalizeRows(bool centered, const Call& call);
void RowGradients(bool centered, const Call& call);

}  // namespace sednn::host
