#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/host/dense_lines.h"

namespace sednn::host {
namespace {

// T is double or int64_t.
template <typename T>
class Reduction {
 public:
  // `whole` is the count of terms behind a result, if x has partial results.
  Reduction(const ReduceOp& op, const TensorView& x, int64_t whole,
            const ThreadPool& pool)
      : x_(x),
        pool_(pool),
        whole_(whole),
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
      results[i] = reducer_.finish(results[i], static_cast<T>(whole_));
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
    terms_.Run([&](const StridedLoop::Visit& row) {
      Absorb(start + row.offsets[0], terms_.row_stride(0), row.count, lanes);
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
    const int64_t parts = TasksFor(size, std::min(terms_.visits(), kMostParts));
    std::vector<T> totals(parts * size, identity_);
    pool_.ParallelFor(parts, [&](int64_t part) {
      const Span own = Share(part, parts, terms_.visits());
      terms_.RunSome(own.start, own.end(), [&](const StridedLoop::Visit& row) {
        for (int64_t i = 0; i < row.count; ++i) {
          Absorb(start + row.offsets[0] + i * terms_.row_stride(0), stride,
                 size, &totals[part * size]);
        }
      });
    });
    std::copy_n(totals.begin(), size, results);
    for (int64_t part = 1; part < parts; ++part)
      reducer_.combine(results, &totals[part * size], results, results, size);
  }

  const TensorView& x_;
  const ThreadPool& pool_;
  int64_t whole_;
  const Reducer& reducer_;
  StridedLoop terms_;
  int64_t count_;
  T identity_ = 0;
};

template <typename T>
void RunReduce(const ReduceOp& op, const TensorView& x, const Call& call) {
  const TensorView& y = call.out[0];
  Dims kept;
  for (int64_t axis = 0; axis < x.type.rank(); ++axis) {
    if (!op.Reduces(axis)) kept.push_back(axis);
  }
  const StridedLoop loop(Permute(x.type.dims, kept),
                         {Permute(x.strides, kept),
                          op.keep_dims ? Permute(y.strides, kept) : y.strides});
  const Reduction<T> reduction(
      op, x, Product(Permute(call.in[0].type.dims, op.axes)), call.pool);
  loop.Run(
      [&](const StridedLoop::Visit& row) {
        T results[StridedLoop::kMaxRow];
        reduction.Run(row.offsets[0], loop.row_stride(0), row.count, results);
        WriteBlock(y.type.dtype, y.data, row.In(1), results);
      },
      &call.pool, /*cost=*/std::max<int64_t>(reduction.count(), 1));
}

// The reduced axes that lie together and have the most elements, as places in
// `order`. A short innermost run, as a group norm's, would waste the vectors.
Span LongestRun(const ReduceOp& op, const Dims& dims, const Dims& order) {
  constexpr int64_t kLongEnough = 128;
  Span best = {0, 0};
  int64_t most = 1;
  int64_t length = 1;
  for (int64_t end = std::ssize(order), at = end - 1; at >= 0; --at) {
    if (!op.Reduces(order[at]) && dims[order[at]] > 1) {
      if (most >= kLongEnough) break;
      end = at, length = 1;
    } else if (length *= dims[order[at]]; length > most) {
      best = {at, end - at}, most = length;
    }
  }
  return best;
}

// Folds that run in vector code, and leaves the rest to `RunReduce`.
template <typename T, typename Combine>
void FoldFirst(const ReduceOp& op, T identity, Combine combine,
               const Call& call) {
  const TensorView& x = call.in[0];
  Dims dims = x.type.dims;
  const Dims order = OrderOf(dims, x.strides);
  const Span run = LongestRun(op, dims, order);
  const LineShape shape = LineShape::Of(x, run.start, run.end()).InParts();
  for (int64_t at = run.start; at < run.end(); ++at)
    dims[order[at]] = at == run.start ? shape.parts : 1;
  const auto totals = std::make_unique_for_overwrite<T[]>(Product(dims));
  ForEachLines(shape, call.pool,
               [=, terms = FloatsOf(x), to = totals.get()](const auto& lines) {
                 lines.Fold(
                     to + lines.total, identity,
                     [=](int64_t at, auto...) { return terms[at]; }, combine);
               });
  const TensorView partial = {
      {kDTypeOf<T>, dims}, DenseStrides(dims, order), totals.get()};
  if (Product(Permute(dims, op.axes)) > 1)
    return RunReduce<double>(op, partial, call);
  if (op.mode->kind == ReduceMode::kMean) {
    for (T& total : absl::MakeSpan(totals.get(), Product(dims)))
      total /= static_cast<T>(shape.length);
  }
  const TensorView& y = call.out[0];
  Dims strides;
  for (int64_t axis = 0; axis < x.type.rank(); ++axis) {
    if (op.keep_dims || !op.Reduces(axis))
      strides.push_back(partial.strides[axis]);
  }
  CopyElements({{kDTypeOf<T>, y.type.dims}, strides, totals.get()}, y,
               &call.pool);
}

}  // namespace

void Run(const ReduceOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  if (!IsFloat(x.type.dtype)) return RunReduce<int64_t>(op, x, call);
  const ReduceMode::Kind kind = op.mode->kind;
  if (IsDenseF32(x.type, x.strides) &&
      Product(Permute(x.type.dims, op.axes)) > 1) {
    if (kind == ReduceMode::kSum || kind == ReduceMode::kMean)
      return FoldFirst(op, 0.0, std::plus<double>(), call);
    if (kind == ReduceMode::kMax)
      return FoldFirst(op, -INFINITY, kMaxOrNan, call);
    if (kind == ReduceMode::kMin)
      return FoldFirst(op, INFINITY, kMinOrNan, call);
  }
  RunReduce<double>(op, x, call);
}

}  // namespace sednn::host
