#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "dnn/graph/strided_loop.h"
#include "dnn/graph/tensor_type.h"

namespace sednn {

// A row-major tensor in host memory.
class Tensor {
 public:
  Tensor() : Tensor(TensorType{kF32, {0}}) {}
  // Filled with zeros.
  explicit Tensor(TensorType type)
      : type_(std::move(type)), bytes_(type_.bytes()) {}
  // Rounds `values`, repeating them if there are fewer than elements.
  Tensor(TensorType type, absl::Span<const double> values);
  // Copies `from`, converted to `dtype`.
  Tensor(const TensorView& from, DType dtype);

  const TensorType& type() const { return type_; }
  absl::Span<const std::byte> bytes() const { return bytes_; }
  // Do not write through the view of a const tensor.
  TensorView view() const;

  std::vector<double> ToDoubles() const;

 private:
  TensorType type_;
  std::vector<std::byte> bytes_;
};

}  // namespace sednn
