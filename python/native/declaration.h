// cudnn-frontend's API takes any buffer for a tensor. This refuses those whose
// own description says that they hold something else.
#pragma once

#include <vector>

#include "cudnn_frontend/tensor.h"
#include "python/native/arrays.h"

namespace sednn::python {

// What a script has said of a tensor.
struct Declaration {
  // Welcomes bytes, a flat or larger buffer of the type, and other views that
  // agree with the strides. It does not check the size.
  absl::Status Check(const Array& array) const;

  DType dtype;
  // In an array's elements, which may hold two numbers. Empty if any will do.
  Dims dims;
  Dims strides;
};

// The tokens that fit in the array of a ragged tensor. Refuses one whose rows
// lie otherwise.
absl::StatusOr<int64_t> RoomForTokens(const Array& array,
                                      const frontend::Shape& shape);

}  // namespace sednn::python
