#include "dnn/graph/strided_loop.h"

#include <algorithm>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn {
namespace {

// For contiguous rows of one type. The visit's first tensor is `to`.
void MoveRows(const TensorView& from, const TensorView& to,
              const StridedLoop::Visit& visit) {
  const int64_t width = ByteWidth(to.type.dtype);
  const RowBlock target = visit.In(0), source = visit.In(1);
  for (int64_t row = 0; row < visit.rows; ++row) {
    std::memmove(static_cast<char*>(to.data) +
                     (target.offset + row * target.step) * width,
                 static_cast<char*>(from.data) +
                     (source.offset + row * source.step) * width,
                 visit.count * width);
  }
}

}  // namespace

StridedLoop::StridedLoop(const Dims& dims, const std::vector<Dims>& strides,
                         Visits visits)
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
  while (dims_.size() < 2) {
    dims_.insert(dims_.begin(), 1);
    for (Dims& own : strides_) own.insert(own.begin(), 0);
  }
  cuts_.assign(dims_.size(), 1);
  cuts_.back() = std::clamp<int64_t>(dims_.back(), 1, kMaxRow);
  if (visits == kBlocks) ChooseBlock();
  for (size_t axis = 0; axis < dims_.size(); ++axis)
    visits_ *= CeilDiv(dims_[axis], cuts_[axis]);
  for (const Dims& own : strides_) steps_.push_back(own.end()[-2]);
}

void StridedLoop::ChooseBlock() {
  constexpr int64_t kTileRows = 16;  // A cache line of floats.
  constexpr int64_t kLeastTile = 128;
  for (const Dims& own : strides_) {
    const auto axis = std::ranges::find(own, 1) - own.begin();
    if (own.back() <= 1 || axis == std::ssize(own) ||
        dims_[axis] * dims_.back() < kLeastTile)
      continue;
    const auto bring_in = [&](Dims& values) {
      std::rotate(values.begin() + axis, values.begin() + axis + 1,
                  values.end() - 1);
    };
    bring_in(dims_);
    std::ranges::for_each(strides_, bring_in);
    const int64_t rows = std::clamp<int64_t>(dims_.end()[-2], 1, kTileRows);
    cuts_.back() = std::min(cuts_.back(), kMaxRow / rows);
    break;
  }
  cuts_.end()[-2] =
      std::clamp<int64_t>(dims_.end()[-2], 1, kMaxRow / cuts_.back());
}

void StridedLoop::RunSome(int64_t first, int64_t end, Visitor visit) const {
  if (first == end) return;
  const int last = static_cast<int>(dims_.size()) - 1;
  // Of the visit's first element.
  absl::InlinedVector<int64_t, 8> index(dims_.size());
  absl::InlinedVector<int64_t, 8> offsets(strides_.size());
  const auto move = [&](int axis, int64_t steps) {
    index[axis] += steps;
    for (size_t t = 0; t < offsets.size(); ++t)
      offsets[t] += steps * strides_[t][axis];
  };
  const auto taken = [&](int axis) {
    return std::min(cuts_[axis], dims_[axis] - index[axis]);
  };
  int64_t rest = first;
  for (int axis = last; rest > 0; --axis) {
    const int64_t count = CeilDiv(dims_[axis], cuts_[axis]);
    move(axis, rest % count * cuts_[axis]);
    rest /= count;
  }
  for (int64_t n = first; n < end; ++n) {
    visit({*this, offsets, taken(last - 1), taken(last)});
    int axis = last;
    for (; axis > 0 && index[axis] + cuts_[axis] >= dims_[axis]; --axis)
      move(axis, -index[axis]);
    move(axis, taken(axis));
  }
}

void StridedLoop::Run(Visitor visit, const ThreadPool* pool,
                      int64_t cost) const {
  if (pool == nullptr || visits_ == 0) return RunSome(0, visits_, visit);
  const int64_t share = CeilDiv(kElementsPerTask / Product(cuts_), cost);
  pool->ParallelFor(CeilDiv(visits_, share), [&](int64_t task) {
    RunSome(task * share, std::min(visits_, (task + 1) * share), visit);
  });
}

void CopyElements(const TensorView& from, const TensorView& to,
                  const ThreadPool* pool) {
  const StridedLoop loop(to.type.dims, {to.strides, from.strides},
                         StridedLoop::kBlocks);
  constexpr int64_t kLongRow = 16;
  const bool moves_rows = from.type.dtype == to.type.dtype &&
                          !IsPacked(to.type.dtype) && loop.row_stride(0) == 1 &&
                          loop.row_stride(1) == 1 &&
                          loop.row_length() >= kLongRow;
  WithAccumulator(from.type.dtype, [&]<typename T>() {
    loop.Run(
        [&](const StridedLoop::Visit& visit) {
          if (moves_rows) return MoveRows(from, to, visit);
          alignas(64) T values[StridedLoop::kMaxRow];
          ReadBlock(from.type.dtype, from.data, visit.In(1), values);
          WriteBlock(to.type.dtype, to.data, visit.In(0), values);
        },
        pool);
  });
}

}  // namespace sednn
