// Reads and writes elements of any type in host memory, at any alignment.
//
// Writing rounds to nearest even. Integers and minifloats saturate, a type
// without NaN gets 0 for it, and a bool is whether the value differs from 0.
#pragma once

#include <cstdint>

#include "dnn/graph/dtype.h"
#include "dnn/graph/tensor_type.h"

namespace sednn {

// T is float, double or int64_t. `offset` and `stride` count elements.
template <typename T>
void ReadRow(DType dtype, const void* data, int64_t offset, int64_t stride,
             int64_t count, T* values);
template <typename T>
void WriteRow(DType dtype, void* data, int64_t offset, int64_t stride,
              int64_t count, const T* values);

// What `value` becomes when stored as `dtype`.
double RoundTo(DType dtype, double value);

// Calls `function.operator()<T>()` with the C++ form of `AccumulatorType`.
template <typename Function>
void WithAccumulator(DType dtype, Function function) {
  if (AccumulatorType(dtype) == kF32) {
    function.template operator()<float>();
  } else if (dtype == kF64) {
    function.template operator()<double>();
  } else {
    function.template operator()<int64_t>();
  }
}

}  // namespace sednn
