#include "dnn/graph/strided_loop.h"

#include <algorithm>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn {

StridedLoop::StridedLoop(const Dims& dims, const std::vector<Dims>& strides)
    : strides_(strides.size()) {
  for (const int64_t axis : OrderOf(dims, strides[0])) {
    if (dims[axis] == 1) continue;
    bool merges = !dims_.empty();
    for (size_t t = 0; merges && t < strides.size(); ++t) {
      merges = strides_[t].back() == strides[t][axis] * dims[axis];
    }
    if (!merges) {
      dims_.push_back(1);
      for (Dims& merged : strides_) merged.emplace_back();
    }
    dims_.back() *= dims[axis];
    for (size_t t = 0; t < strides.size(); ++t) {
      strides_[t].back() = strides[t][axis];
    }
  }
  if (dims_.empty()) {
    dims_ = {1};
    strides_.assign(strides.size(), {0});
  }
}

void StridedLoop::Run(Visitor visit, const ThreadPool* pool) const {
  if (Product(dims_) == 0) return;
  const int64_t length = dims_.back();
  const int64_t cuts = CeilDiv(length, kMaxRow);
  const int64_t rows = Product(dims_) / length * cuts;

  const auto visit_rows = [&](int64_t first, int64_t last) {
    Dims offsets(strides_.size());
    for (int64_t row = first; row < last; ++row) {
      const int64_t start = row % cuts * kMaxRow;
      for (size_t t = 0; t < offsets.size(); ++t) {
        offsets[t] = start * strides_[t].back();
      }
      int64_t rest = row / cuts;
      for (int axis = static_cast<int>(dims_.size()) - 2; axis >= 0; --axis) {
        for (size_t t = 0; t < offsets.size(); ++t) {
          offsets[t] += rest % dims_[axis] * strides_[t][axis];
        }
        rest /= dims_[axis];
      }
      visit(offsets, std::min(kMaxRow, length - start));
    }
  };
  if (pool == nullptr) return visit_rows(0, rows);
  constexpr int64_t kElementsPerTask = 1 << 15;
  const int64_t share = kElementsPerTask / std::min(length, kMaxRow);
  pool->ParallelFor(CeilDiv(rows, share), [&](int64_t task) {
    visit_rows(task * share, std::min(rows, (task + 1) * share));
  });
}

void CopyElements(const TensorView& from, const TensorView& to,
                  const ThreadPool* pool) {
  const StridedLoop loop(to.type.dims, {to.strides, from.strides});
  WithAccumulator(from.type.dtype, [&]<typename T>() {
    loop.Run(
        [&](absl::Span<const int64_t> offsets, int64_t count) {
          T row[StridedLoop::kMaxRow];
          ReadRow(from.type.dtype, from.data, offsets[1], loop.row_stride(1),
                  count, row);
          WriteRow(to.type.dtype, to.data, offsets[0], loop.row_stride(0),
                   count, row);
        },
        pool);
  });
}

}  // namespace sednn
