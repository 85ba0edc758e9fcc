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

// Rows of `count` elements, which lie `step` apart.
struct RowBlock {
  int64_t size() const { return rows * count; }
  // Whether they continue each other, as one row.
  bool IsOneRow() const { return rows == 1 || step == stride * count; }
  // As one row, if they do.
  RowBlock Joined() const {
    return IsOneRow() ? RowBlock{offset, 1, 0, size(), stride} : *this;
  }
  bool operator==(const RowBlock&) const = default;

  int64_t offset = 0;
  int64_t rows = 1;
  int64_t step = 0;
  int64_t count = 0;
  int64_t stride = 1;
};

// `values` has one row after the other.
template <typename T>
void ReadBlock(DType dtype, const void* data, const RowBlock& block, T* values);
template <typename T>
void WriteBlock(DType dtype, void* data, const RowBlock& block,
                const T* values);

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
