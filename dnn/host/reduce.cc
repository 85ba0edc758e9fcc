#include <algorithm>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {
namespace {

// T is double or int64_t.
template <typename T>
class Reduction {
 public:
  Reduction(const ReduceOp& op, const Call& call)
      : x_(call.in[0]),
        pool_(call.pool),
        reducer_(op.mode->For(x_.type.dtype)),
        terms_(Permute(x_.type.dims, op.axes), {Permute(x_.strides, op.axes)}),
        count_(Product(Permute(x_.type.dims, op.axes))) {
    reducer_.identity.Store(kDTypeOf<T>, &identity_);
  }

  int64_t count() const { return count_; }

  // Gives `size` results, whose first terms are `stride` apart from `start`.
  void Run(int64_t start, int64_t stride, int64_t size, T* results) const {
    constexpr int64_t kShortRow = 16;
    // Vectors run along the axis that is nearer in memory.
    if (size >= 4 && (stride < terms_.row_stride(0) ||
                      terms_.row_length() < std::min(size, kShortRow))) {
      SideBySide(start, stride, size, results);
    } else {
      const int64_t tasks = TasksFor(size, size);
      pool_.ParallelFor(tasks, [&](int64_t task) {
        const Span own = Share(task, tasks, size);
        for (int64_t i = own.start; i < own.end(); ++i)
          results[i] = Alone(start + i * stride);
      });
    }
    for (int64_t i = 0; i < size; ++i)
      results[i] = reducer_.finish(results[i], static_cast<T>(count_));
  }

 private:
  static constexpr int64_t kMaxRow = StridedLoop::kMaxRow;

  int64_t TasksFor(int64_t results, int64_t most) const {
    return std::max<int64_t>(
        std::min(results * count_ / StridedLoop::kElementsPerTask, most), 1);
  }

  // Combines `size` terms with as many totals.
  void Absorb(int64_t offset, int64_t stride, int64_t size, T* totals) const {
    T row[kMaxRow];
    ReadRow(x_.type.dtype, x_.data, offset, stride, size, row);
    reducer_.map(row, row, row, row, size);
    reducer_.combine(totals, row, row, totals, size);
  }

  T Alone(int64_t start) const {
    T lanes[kMaxRow];
    int64_t size = std::max<int64_t>(terms_.row_length(), 1);
    std::fill_n(lanes, size, identity_);
    terms_.Run([&](absl::Span<const int64_t> offsets, int64_t length) {
      Absorb(start + offsets[0], terms_.row_stride(0), length, lanes);
    });
    while (size > 1) {  // Folds the lanes in half.
      const int64_t half = size / 2;
      size -= half;
      reducer_.combine(lanes, lanes + size, lanes, lanes, half);
    }
    return lanes[0];
  }

  void SideBySide(int64_t start, int64_t stride, int64_t size,
                  T* results) const {
    constexpr int64_t kMostParts = 16;
    const int64_t parts = TasksFor(size, std::min(terms_.rows(), kMostParts));
    std::vector<T> totals(parts * size, identity_);
    pool_.ParallelFor(parts, [&](int64_t part) {
      const Span own = Share(part, parts, terms_.rows());
      terms_.RunRows(own.start, own.end(),
                     [&](absl::Span<const int64_t> offsets, int64_t length) {
                       for (int64_t i = 0; i < length; ++i) {
                         Absorb(start + offsets[0] + i * terms_.row_stride(0),
                                stride, size, &totals[part * size]);
                       }
                     });
    });
    std::copy_n(totals.begin(), size, results);
    for (int64_t part = 1; part < parts; ++part)
      reducer_.combine(results, &totals[part * size], results, results, size);
  }

  const TensorView& x_;
  const ThreadPool& pool_;
  const Reducer& reducer_;
  StridedLoop terms_;
  int64_t count_;
  T identity_ = 0;
};

template <typename T>
void RunReduce(const ReduceOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& y = call.out[0];
  Dims kept;
  for (int64_t axis = 0; axis < x.type.rank(); ++axis) {
    if (!op.Reduces(axis)) kept.push_back(axis);
  }
  const StridedLoop loop(Permute(x.type.dims, kept),
                         {Permute(x.strides, kept),
                          op.keep_dims ? Permute(y.strides, kept) : y.strides});
  const Reduction<T> reduction(op, call);
  loop.Run(
      [&](absl::Span<const int64_t> offsets, int64_t size) {
        T results[StridedLoop::kMaxRow];
        reduction.Run(offsets[0], loop.row_stride(0), size, results);
        WriteRow(y.type.dtype, y.data, offsets[1], loop.row_stride(1), size,
                 results);
      },
      &call.pool, /*cost=*/std::max<int64_t>(reduction.count(), 1));
}

}  // namespace

void Run(const ReduceOp& op, const Call& call) {
  (IsFloat(call.in[0].type.dtype) ? RunReduce<double>
                                  : RunReduce<int64_t>)(op, call);
}

}  // namespace sednn::host
