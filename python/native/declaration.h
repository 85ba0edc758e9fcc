// cudnn-frontend's API takes any buffer for a tensor. This refuses those whose
// own description says that they hold something else.
#pragma once

#include <vector>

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

}  // namespace sednn::python
