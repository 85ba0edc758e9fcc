#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "dnn/graph/tensor_type.h"
#include "support/thread_pool.h"

namespace sednn {

// Walks several tensors of the same dims together, a row at a time, in the
// memory order of the first.
class StridedLoop {
 public:
  // Rows are cut to this length, so that callers can keep one on the stack.
  static constexpr int64_t kMaxRow = 512;
  static constexpr int64_t kElementsPerTask = 1 << 15;

  // Gets each tensor's offset at the start of a row, and the row's length.
  using Visitor =
      absl::FunctionRef<void(absl::Span<const int64_t> offsets, int64_t count)>;

  StridedLoop(const Dims& dims, const std::vector<Dims>& strides);

  // The step from one element of a row to the next.
  int64_t row_stride(int tensor) const { return strides_[tensor].back(); }

  // Of the longest row.
  int64_t row_length() const { return std::min(dims_.back(), kMaxRow); }
  int64_t rows() const { return rows_; }

  // Without a pool, visits rows in order. `cost` says how many elements' work
  // each one is.
  void Run(Visitor visit, const ThreadPool* pool = nullptr,
           int64_t cost = 1) const;
  void RunRows(int64_t first, int64_t end, Visitor visit) const;

 private:
  Dims dims_;  // Sorted, with contiguous axes merged. Never empty.
  std::vector<Dims> strides_;
  int64_t rows_ = 0;
};

// Elements in host memory that it does not own.
struct TensorView {
  TensorType type;
  Dims strides;
  void* data = nullptr;
};

// Copies between tensors of the same dims, converting the element type.
void CopyElements(const TensorView& from, const TensorView& to,
                  const ThreadPool* pool = nullptr);

}  // namespace sednn
