#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "dnn/graph/elements.h"
#include "dnn/graph/tensor_type.h"
#include "support/thread_pool.h"

namespace sednn {

// Walks several tensors of the same dims together, in the memory order of the
// first.
class StridedLoop {
 public:
  // The most elements of a visit, so that callers can keep them on the stack.
  static constexpr int64_t kMaxRow = 1024;
  static constexpr int64_t kElementsPerTask = 1 << 15;

  // A visit takes a part of a row, or with `kBlocks`, of several. Blocks join
  // short rows, and are tiles where a tensor is transposed.
  enum Visits : uint8_t { kRows, kBlocks };

  struct Visit {
    // Where a tensor has the elements.
    RowBlock In(int tensor) const {
      return {offsets[tensor], rows, loop.steps_[tensor], count,
              loop.row_stride(tensor)};
    }

    const StridedLoop& loop;
    absl::Span<const int64_t> offsets;  // Of each tensor's first element.
    int64_t rows;
    int64_t count;  // Of a row's elements.
  };
  using Visitor = absl::FunctionRef<void(const Visit&)>;

  StridedLoop(const Dims& dims, const std::vector<Dims>& strides,
              Visits visits = kRows);

  // The step from one element of a row to the next.
  int64_t row_stride(int tensor) const { return strides_[tensor].back(); }

  // Of the longest row.
  int64_t row_length() const { return cuts_.back(); }
  int64_t visits() const { return visits_; }

  // Without a pool, visits in order. `cost` says how many elements' work each
  // one is.
  void Run(Visitor visit, const ThreadPool* pool = nullptr,
           int64_t cost = 1) const;
  void RunSome(int64_t first, int64_t end, Visitor visit) const;

 private:
  void ChooseBlock();

  Dims dims_;  // Sorted, with contiguous axes merged. At least two.
  Dims cuts_;  // How much of each axis a visit takes.
  std::vector<Dims> strides_;
  Dims steps_;  // By tensor, from a row to the next.
  int64_t visits_ = 1;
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
