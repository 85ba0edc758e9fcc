#pragma once

#include <cstdint>

#include "dnn/graph/dtype.h"

namespace sednn {

// The types that C++ and Eigen lack: minifloats and packed types. An element is
// handled as its code, the bits that stand for it.
inline bool IsSmall(DType dtype) {
  return IsMinifloat(dtype) || IsPacked(dtype);
}

double Decode(DType dtype, int code);
int Encode(DType dtype, double value);

int ReadCode(DType dtype, const void* data, int64_t position);
// Other threads may write the other elements of the byte meanwhile.
void WriteCode(DType dtype, void* data, int64_t position, int code);

}  // namespace sednn
