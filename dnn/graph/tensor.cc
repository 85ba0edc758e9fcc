#include "dnn/graph/tensor.h"

#include <algorithm>
#include <cstring>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"

namespace sednn {

Tensor::Tensor(TensorType type, absl::Span<const double> values)
    : Tensor(std::move(type)) {
  const int64_t count = std::min(std::ssize(values), type_.elements());
  if (count == 0) return;
  for (int64_t done = 0; done < type_.elements(); done += count) {
    WriteRow(type_.dtype, bytes_.data(), done, 1,
             std::min(count, type_.elements() - done), values.data());
  }
}

Tensor::Tensor(const TensorView& from, DType dtype)
    : Tensor(TensorType{dtype, from.type.dims}) {
  CopyElements(from, view());
}

TensorView Tensor::view() const {
  return {type_, RowMajorStrides(type_.dims),
          const_cast<std::byte*>(bytes_.data())};
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(type_.elements());
  ReadRow(type_.dtype, bytes_.data(), 0, 1, type_.elements(), values.data());
  return values;
}

}  // namespace sednn
