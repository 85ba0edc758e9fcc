#include <algorithm>
#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/host/kernels.h"

namespace sednn::host {
namespace {

constexpr int64_t kMaxRow = StridedLoop::kMaxRow;

// Null unless the row already is an array of T.
template <typename T>
T* RowInPlace(const TensorView& tensor, int64_t offset, int64_t stride) {
  const DType dtype = tensor.type.dtype;
  const bool same = std::is_integral_v<T>
                        ? dtype == kI64
                        : dtype == (sizeof(T) == sizeof(float) ? kF32 : kF64);
  const bool aligned =
      reinterpret_cast<uintptr_t>(tensor.data) % alignof(T) == 0;
  return same && aligned && stride == 1 ? static_cast<T*>(tensor.data) + offset
                                        : nullptr;
}

template <typename T>
void RunPointwise(const PointwiseOp& op, const Call& call) {
  const Formula& formula = op.FormulaFor(call.in.back().type.dtype);
  const TensorView& out = call.out[0];
  std::vector<Dims> strides = {out.strides};
  for (const TensorView& in : call.in) {
    strides.push_back(
        BroadcastStrides(in.type.dims, in.strides, out.type.rank()));
  }
  const StridedLoop loop(out.type.dims, strides);
  const int last = static_cast<int>(call.in.size()) - 1;
  loop.Run(
      [&](absl::Span<const int64_t> offsets, int64_t count) {
        T copies[3][kMaxRow];
        const T* rows[3];
        for (int i = 0; i <= last; ++i) {
          const TensorView& in = call.in[i];
          rows[i] = RowInPlace<T>(in, offsets[i + 1], loop.row_stride(i + 1));
          if (rows[i] != nullptr) continue;
          ReadRow(in.type.dtype, in.data, offsets[i + 1],
                  loop.row_stride(i + 1), count, copies[i]);
          rows[i] = copies[i];
        }
        T* const result = RowInPlace<T>(out, offsets[0], loop.row_stride(0));
        formula(rows[0], rows[std::min(1, last)], rows[last],
                result ? result : copies[0], count, op.parameters);
        if (result != nullptr) return;
        WriteRow(out.type.dtype, out.data, offsets[0], loop.row_stride(0),
                 count, copies[0]);
      },
      &call.pool);
}

// T is double or int64_t.
template <typename T>
void RunReduce(const ReduceOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& out = call.out[0];
  Dims kept = x.type.dims;
  for (const int64_t axis : op.axes) kept[axis] = 1;
  const StridedLoop loop(Permute(x.type.dims, op.axes),
                         {Permute(x.strides, op.axes)});
  const auto terms = static_cast<T>(Product(Permute(x.type.dims, op.axes)));
  const Reducer& reducer = op.mode->For(x.type.dtype);
  T identity = 0;
  reducer.identity.Store(std::is_integral_v<T> ? kI64 : kF64, &identity);

  call.pool.ParallelFor(out.type.elements(), [&](int64_t position) {
    const int64_t start = OffsetOf(IndexAt(position, kept), x.strides);
    T total = identity;
    loop.Run([&](absl::Span<const int64_t> offsets, int64_t count) {
      T row[kMaxRow];
      ReadRow(x.type.dtype, x.data, start + offsets[0], loop.row_stride(0),
              count, row);
      reducer.map(row, row, row, row, count);
      while (count > 1) {  // Folds the row in half.
        const int64_t half = count / 2;
        count -= half;
        reducer.combine(row, row + count, row, row, half);
      }
      total = reducer.combine(total, row[0]);
    });
    total = reducer.finish(total, terms);
    WriteRow(out.type.dtype, out.data,
             OffsetOf(IndexAt(position, out.type.dims), out.strides), 1, 1,
             &total);
  });
}

}  // namespace

void Run(const PointwiseOp& op, const Call& call) {
  WithAccumulator(call.in.back().type.dtype,
                  [&]<typename T>() { RunPointwise<T>(op, call); });
}

void Run(const ConvertOp&, const Call& call) {
  CopyElements(call.in[0], call.out[0], &call.pool);
}

void Run(const IotaOp& op, const Call& call) {
  Dims values(op.dims[op.axis]);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = i;
  Dims strides(op.dims.size());
  strides[op.axis] = 1;
  CopyElements({{kI64, op.dims}, strides, values.data()}, call.out[0],
               &call.pool);
}

void Run(const ConcatenateOp& op, const Call& call) {
  const TensorView& out = call.out[0];
  int64_t start = 0;
  for (const TensorView& part : call.in) {
    CopyElements(part, Part(out, part.type.dims, start * out.strides[op.axis]),
                 &call.pool);
    start += part.type.dims[op.axis];
  }
}

void Run(const PadOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& out = call.out[0];
  FillWith(op.value, out, &call.pool);
  CopyElements(x, Part(out, x.type.dims, OffsetOf(op.before, out.strides)),
               &call.pool);
}

void Run(const ReduceOp& op, const Call& call) {
  if (IsFloat(call.in[0].type.dtype)) {
    RunReduce<double>(op, call);
  } else {
    RunReduce<int64_t>(op, call);
  }
}

}  // namespace sednn::host
