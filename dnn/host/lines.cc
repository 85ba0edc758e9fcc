// The ops that take a line of elements along one axis at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "dnn/graph/elements.h"
#include "dnn/host/dense_lines.h"
#include "support/math.h"

namespace sednn::host {
namespace {

// Where one line starts in the operand, and then in each result.
class Line {
 public:
  Line(const Call& call, int64_t axis, const StridedLoop::Visit& visit,
       int64_t number)
      : call_(call), axis_(axis), visit_(visit), number_(number) {}

  template <typename T>
  void Read(std::vector<T>& values) const {
    const TensorView& x = call_.in[0];
    values.resize(x.type.dims[axis_]);
    ReadRow(x.type.dtype, x.data, StartIn(0), x.strides[axis_],
            std::ssize(values), values.data());
  }

  template <typename T>
  void Write(int result, const std::vector<T>& values) const {
    const TensorView& y = call_.out[result];
    if (y.data == nullptr) return;
    WriteRow(y.type.dtype, y.data, StartIn(1 + result), y.strides[axis_],
             y.type.dims[axis_], values.data());
  }

 private:
  int64_t StartIn(int tensor) const {
    return visit_.offsets[tensor] + number_ * visit_.loop.row_stride(tensor);
  }

  const Call& call_;
  int64_t axis_;
  const StridedLoop::Visit& visit_;
  int64_t number_;
};

// Calls `visit` with each line of the first operand, and its elements as T.
template <typename T, typename Visit>
void ForEachLine(const Call& call, int64_t axis, Visit visit) {
  constexpr int64_t kElementsPerTask = 1 << 14;
  Dims others = call.in[0].type.dims;
  const int64_t length = std::exchange(others[axis], 1);
  const int64_t per_task = CeilDiv(kElementsPerTask, length);
  std::vector<Dims> strides = {call.in[0].strides};
  for (const TensorView& y : call.out) strides.push_back(y.strides);
  const auto take_row = [&](const StridedLoop::Visit& row) {
    const int64_t tasks = CeilDiv(row.count, per_task);
    call.pool.ParallelFor(tasks, [&](int64_t task) {
      const Span own = Share(task, tasks, row.count);
      std::vector<T> values;
      for (int64_t i = own.start; i < own.end(); ++i) {
        const Line line(call, axis, row, i);
        line.Read(values);
        visit(line, values);
      }
    });
  };
  StridedLoop(others, strides).Run(take_row, &call.pool, length);
}

template <typename T>
void RunSort(const SortOp& op, const Call& call) {
  const auto less = [](T a, T b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const int64_t kept = call.out[0].type.dims[op.axis];
  ForEachLine<T>(call, op.axis, [&](const Line& line, const std::vector<T>& x) {
    const auto comes_first = [&](int64_t i, int64_t j) {
      if (less(x[i], x[j])) return !op.descending;
      return less(x[j], x[i]) ? op.descending : i < j;
    };
    Dims indices(x.size());
    std::iota(indices.begin(), indices.end(), 0);
    const auto end = indices.begin() + kept;
    // A small heap turns most elements away with one predictable comparison.
    if (kept * 16 <= std::ssize(x)) {
      std::partial_sort(indices.begin(), end, indices.end(), comes_first);
    } else {
      std::nth_element(indices.begin(), end, indices.end(), comes_first);
      std::sort(indices.begin(), end, comes_first);
    }
    std::vector<T> y(kept);
    std::transform(indices.begin(), end, y.begin(),
                   [&](int64_t i) { return x[i]; });
    line.Write(0, y);
    line.Write(1, indices);
  });
}

// `Sum` is unsigned for integers, so that it wraps.
template <typename T, typename Sum>
void RunCumsum(const CumsumOp& op, const Call& call) {
  ForEachLine<T>(call, op.axis, [&](const Line& line, std::vector<T>& x) {
    Sum sum = 0;
    for (T& element : x) element = static_cast<T>(sum += element);
    line.Write(0, x);
  });
}

// For dense tensors of f32 in one layout.
void CumsumOfDense(const LineShape& shape, const Call& call) {
  const float* const x = FloatsOf(call.in[0]);
  float* const y = FloatsOf(call.out[0]);
  ForEachLines(shape, call.pool, [=]<bool Across>(const Lines<Across>& lines) {
    double sums[Lines<Across>::kMost];
    std::fill_n(sums, lines.count(), 0);
    const auto add = [&](int64_t at, int64_t l, int64_t) {
      y[at] = static_cast<float>(sums[l] += x[at]);
    };
    if constexpr (Across) {
      lines.ForEach(add);
    } else {
      for (int64_t i = 0; i < lines.length; ++i) add(lines.start + i, 0, i);
    }
  });
}

}  // namespace

void Run(const SortOp& op, const Call& call) {
  (IsFloat(call.in[0].type.dtype) ? RunSort<double> : RunSort<int64_t>)(op,
                                                                        call);
}

void Run(const CumsumOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  if (IsDenseF32(x.type, x.strides) && x.strides == call.out[0].strides)
    return CumsumOfDense(LineShape::Along(x, op.axis), call);
  (IsFloat(call.in[0].type.dtype) ? RunCumsum<double, double>
                                  : RunCumsum<int64_t, uint64_t>)(op, call);
}

}  // namespace sednn::host
