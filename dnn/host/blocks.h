#pragma once

#include <algorithm>

#include "dnn/graph/elements.h"
#include "dnn/host/gemm.h"
#include "dnn/host/kernels.h"
#include "support/cancellation.h"
#include "support/math.h"

// Products run as tiles of Eigen products, one per task.
namespace sednn::host {

inline constexpr int64_t kTile = 256;

// Passes a loop's length as a constant.
template <int N>
struct Count {};

struct Span {
  int64_t end() const { return start + size; }
  Span After(int64_t offset) const { return {start + offset, size}; }
  Span Times(int64_t factor) const { return {start * factor, size * factor}; }

  int64_t start;
  int64_t size;
};

// One of `count` nearly equal parts.
inline Span Share(int64_t index, int64_t count, int64_t total) {
  const int64_t size = total / count, longer = total % count;
  return {index * size + std::min(index, longer), size + (index < longer)};
}

inline Span TileAt(int64_t tile, int64_t total) {
  return {tile * kTile, std::min(kTile, total - tile * kTile)};
}

// Calls `visit` with each tile of `whole`, until the work is cancelled.
template <typename Visit>
void ForEachTile(Span whole, Visit visit) {
  for (int64_t i = 0; i * kTile < whole.size && CheckCancelled().ok(); ++i)
    visit(TileAt(i, whole.size).After(whole.start));
}

template <typename T, typename Sum>
void AddRow(const T* terms, int64_t count, Sum* __restrict sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
}

// A block of a tensor's last two axes as a matrix of T: in place if Eigen can
// read it there, else converted.
template <typename T>
class Block {
 public:
  Block(const TensorView& tensor, int64_t offset, Span rows, Span columns) {
    const int64_t row_stride = tensor.strides.end()[-2];
    const int64_t column_stride = tensor.strides.back();
    offset += rows.start * row_stride + columns.start * column_stride;
    if (ByteWidth(tensor.type.dtype) == sizeof(T) &&
        std::min(row_stride, column_stride) == 1) {
      matrix_ = {static_cast<const T*>(tensor.data) + offset, rows.size,
                 columns.size, row_stride, column_stride};
      return;
    }
    copy_.resize(rows.size * columns.size);
    for (int64_t i = 0; i < rows.size; ++i) {
      ReadRow(tensor.type.dtype, tensor.data, offset + i * row_stride,
              column_stride, columns.size, &copy_[i * columns.size]);
    }
    matrix_ = {copy_.data(), rows.size, columns.size, columns.size, 1};
  }

  const Matrix<T>& matrix() const { return matrix_; }

 private:
  std::vector<T> copy_;
  Matrix<T> matrix_ = {};
};

template <typename T>
void StoreBlock(const std::vector<T>& values, const TensorView& to,
                int64_t offset, Span rows, Span columns) {
  for (int64_t i = 0; i < rows.size; ++i) {
    WriteRow(to.type.dtype, to.data,
             offset + (rows.start + i) * to.strides.end()[-2] +
                 columns.start * to.strides.back(),
             to.strides.back(), columns.size, &values[i * columns.size]);
  }
}

// A double also holds a sum of i8 products exactly.
inline bool NeedsDouble(const Call& call) {
  return AccumulatorType(call.in[0].type.dtype) != kF32;
}

}  // namespace sednn::host
