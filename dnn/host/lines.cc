// The ops that take a line of elements along one axis at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "dnn/graph/elements.h"
#include "dnn/host/kernels.h"
#include "support/math.h"

namespace sednn::host {
namespace {

constexpr int64_t kElementsPerTask = 1 << 14;

class Line {
 public:
  // `start` is its first element's index.
  Line(int64_t axis, Dims start) : axis_(axis), start_(std::move(start)) {}

  template <typename T>
  void Read(const TensorView& x, std::vector<T>& values) const {
    values.resize(x.type.dims[axis_]);
    ReadRow(x.type.dtype, x.data, OffsetOf(start_, x.strides), x.strides[axis_],
            std::ssize(values), values.data());
  }

  template <typename T>
  void Write(const TensorView& y, const std::vector<T>& values) const {
    if (y.data == nullptr) return;
    WriteRow(y.type.dtype, y.data, OffsetOf(start_, y.strides),
             y.strides[axis_], y.type.dims[axis_], values.data());
  }

 private:
  int64_t axis_;
  Dims start_;
};

// Calls `visit` with each line of the first operand, and its elements as T.
template <typename T, typename Visit>
void ForEachLine(const Call& call, int64_t axis, Visit visit) {
  Dims others = call.in[0].type.dims;
  const int64_t per_task =
      CeilDiv(kElementsPerTask, std::exchange(others[axis], 1));
  const int64_t lines = Product(others);
  call.pool.ParallelFor(CeilDiv(lines, per_task), [&](int64_t task) {
    std::vector<T> values;
    for (int64_t i = task * per_task;
         i < std::min(lines, (task + 1) * per_task); ++i) {
      const Line line(axis, IndexAt(i, others));
      line.Read(call.in[0], values);
      visit(line, values);
    }
  });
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
    std::nth_element(indices.begin(), end, indices.end(), comes_first);
    std::sort(indices.begin(), end, comes_first);
    std::vector<T> y(kept);
    std::transform(indices.begin(), end, y.begin(),
                   [&](int64_t i) { return x[i]; });
    line.Write(call.out[0], y);
    line.Write(call.out[1], indices);
  });
}

// `Sum` is unsigned for integers, so that it wraps.
template <typename T, typename Sum>
void RunCumsum(const CumsumOp& op, const Call& call) {
  ForEachLine<T>(call, op.axis, [&](const Line& line, std::vector<T>& x) {
    Sum sum = 0;
    for (T& element : x) element = static_cast<T>(sum += element);
    line.Write(call.out[0], x);
  });
}

}  // namespace

void Run(const SortOp& op, const Call& call) {
  (IsFloat(call.in[0].type.dtype) ? RunSort<double> : RunSort<int64_t>)(op,
                                                                        call);
}

void Run(const CumsumOp& op, const Call& call) {
  (IsFloat(call.in[0].type.dtype) ? RunCumsum<double, double>
                                  : RunCumsum<int64_t, uint64_t>)(op, call);
}

}  // namespace sednn::host
