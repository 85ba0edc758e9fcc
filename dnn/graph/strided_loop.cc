#include "dnn/graph/strided_loop.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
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
  if (const int64_t elements = Product(dims_); elements > 0) {
    rows_ = elements / dims_.back() * CeilDiv(dims_.back(), kMaxRow);
  }
}

void StridedLoop::RunRows(int64_t first, int64_t end, Visitor visit) const {
  if (first == end) return;
  const int last = static_cast<int>(dims_.size()) - 1;
  // Of the row's first element.
  absl::InlinedVector<int64_t, 8> index(dims_.size());
  absl::InlinedVector<int64_t, 8> offsets(strides_.size());
  const auto move = [&](int axis, int64_t steps) {
    index[axis] += steps;
    for (size_t t = 0; t < offsets.size(); ++t)
      offsets[t] += steps * strides_[t][axis];
  };
  if (first > 0) {
    const int64_t cuts = CeilDiv(dims_[last], kMaxRow);
    move(last, first % cuts * kMaxRow);
    int64_t rest = first / cuts;
    for (int axis = last - 1; axis >= 0; --axis) {
      move(axis, rest % dims_[axis]);
      rest /= dims_[axis];
    }
  }
  for (int64_t row = first; row < end; ++row) {
    int64_t steps = std::min(kMaxRow, dims_[last] - index[last]);
    visit(offsets, steps);
    int axis = last;
    for (; axis > 0 && index[axis] + steps == dims_[axis]; --axis, steps = 1)
      move(axis, -index[axis]);
    move(axis, steps);
  }
}

void StridedLoop::Run(Visitor visit, const ThreadPool* pool,
                      int64_t cost) const {
  if (pool == nullptr || rows_ == 0) return RunRows(0, rows_, visit);
  const int64_t share = CeilDiv(kElementsPerTask / row_length(), cost);
  pool->ParallelFor(CeilDiv(rows_, share), [&](int64_t task) {
    RunRows(task * share, std::min(rows_, (task + 1) * share), visit);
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
