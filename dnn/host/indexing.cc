// The ops that read their addresses from a tensor.
#include <algorithm>
#include <map>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/graph/tensor.h"
#include "dnn/host/kernels.h"

namespace sednn::host {
namespace {

Dims ReadAll(const TensorView& integers) {
  const Tensor dense(integers, kI64);
  Dims values(integers.type.elements());
  ReadRow(kI64, dense.view().data, 0, 1, std::ssize(values), values.data());
  return values;
}

// Pairs the slices of a table along `axis` with those of what is gathered from
// it, or scattered into it.
class Slices {
 public:
  Slices(int64_t axis, const TensorView& table, const TensorView& indices,
         TensorView listed)
      : axis_(axis),
        dims_(table.type.dims),
        indices_(indices.type.dims),
        listed_(std::move(listed)) {
    dims_[axis] = 1;
    const auto first = listed_.strides.begin() + axis;
    steps_.assign(first, first + indices.type.rank());
    listed_.strides.insert(
        listed_.strides.erase(first, first + indices.type.rank()), 0);
  }

  TensorView Of(const TensorView& table, int64_t index) const {
    return Part(table, dims_, index * table.strides[axis_]);
  }
  TensorView Listed(int64_t position) const {
    return Part(listed_, dims_, OffsetOf(IndexAt(position, indices_), steps_));
  }

 private:
  int64_t axis_;
  Dims dims_;
  Dims indices_;
  TensorView listed_;
  Dims steps_;
};

void CopyUnlessInPlace(const Call& call) {
  if (call.in[0].data != call.out[0].data)
    CopyElements(call.in[0], call.out[0], &call.pool);
}

template <typename T>
void AddTo(const TensorView& to, const Slices& slices, const Dims& positions) {
  const TensorType wide = {AccumulatorType(to.type.dtype), to.type.dims};
  const Dims strides = RowMajorStrides(wide.dims);
  std::vector<T> sum(wide.elements());
  std::vector<T> term(sum.size());
  CopyElements(to, {wide, strides, sum.data()});
  const Formula add =
      PointwiseOp(FindPointwiseMode("add")).FormulaFor(wide.dtype);
  for (const int64_t position : positions) {
    CopyElements(slices.Listed(position), {wide, strides, term.data()});
    add(sum.data(), term.data(), term.data(), sum.data(), std::ssize(sum));
  }
  CopyElements({wide, strides, sum.data()}, to);
}

}  // namespace

void Run(const GatherOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const Slices slices(op.axis, x, call.in[1], call.out[0]);
  const Dims indices = ReadAll(call.in[1]);
  call.pool.ParallelFor(std::ssize(indices), [&](int64_t i) {
    if (indices[i] < 0 || indices[i] >= x.type.dims[op.axis]) {
      FillWith(0, slices.Listed(i), nullptr);
    } else {
      CopyElements(slices.Of(x, indices[i]), slices.Listed(i));
    }
  });
}

void Run(const ScatterOp& op, const Call& call) {
  const TensorView& y = call.out[0];
  const Slices slices(op.axis, y, call.in[1], call.in[2]);
  const Dims indices = ReadAll(call.in[1]);
  std::map<int64_t, Dims> positions;  // By index.
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] >= 0 && indices[i] < y.type.dims[op.axis])
      positions[indices[i]].push_back(i);
  }
  const std::vector<std::pair<int64_t, Dims>> tasks(positions.begin(),
                                                    positions.end());
  CopyUnlessInPlace(call);
  call.pool.ParallelFor(std::ssize(tasks), [&](int64_t task) {
    const TensorView to = slices.Of(y, tasks[task].first);
    const Dims& from = tasks[task].second;
    if (!op.adds) return CopyElements(slices.Listed(from.back()), to);
    WithAccumulator(y.type.dtype,
                    [&]<typename T>() { AddTo<T>(to, slices, from); });
  });
}

void Run(const DynamicUpdateSliceOp&, const Call& call) {
  const TensorView& updates = call.in[2];
  const TensorView& y = call.out[0];
  Dims start = ReadAll(call.in[1]);
  Dims skipped(start.size());
  Dims dims = updates.type.dims;
  for (size_t i = 0; i < start.size(); ++i) {
    start[i] = std::clamp(start[i], -dims[i], y.type.dims[i]);
    skipped[i] = std::max<int64_t>(-start[i], 0);
    dims[i] = std::min(dims[i], y.type.dims[i] - start[i]) - skipped[i];
    start[i] += skipped[i];
  }
  CopyUnlessInPlace(call);
  if (Product(dims) == 0) return;
  CopyElements(Part(updates, dims, OffsetOf(skipped, updates.strides)),
               Part(y, dims, OffsetOf(start, y.strides)), &call.pool);
}

}  // namespace sednn::host
