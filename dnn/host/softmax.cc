// Softmax, its gradient and argmax, which take each line while it is cached.
#include <cmath>

#include "dnn/host/dense_lines.h"

namespace sednn::host {

void Run(const SoftmaxOp& op, const Call& call) {
  const float* const x = FloatsOf(call.in[0]);
  float* const y = FloatsOf(call.out[0]);
  const LineShape shape = LineShape::Along(call.in[0], op.axis);
  ForEachLines(shape, call.pool, [=]<typename L>(const L& lines) {
    float term[L::kMost];
    double sum[L::kMost];
    // It may miss a NaN, which still reaches the sum.
    lines.Fold(
        term, -INFINITY, [=](int64_t at, auto...) { return x[at]; },
        [](float a, float b) { return a > b ? a : b; });
    for (int64_t l = 0; l < lines.count(); ++l)
      term[l] = term[l] == -INFINITY ? 0 : term[l];
    lines.ForEach([&](int64_t at, int64_t l, int64_t) {
      y[at] = vector_math::exp(x[at] - term[l]);
    });
    lines.Sum(sum, [=](int64_t at, auto...) { return y[at]; });
    for (int64_t l = 0; l < lines.count(); ++l)
      term[l] = sum[l] == 0 ? 1 : 1 / static_cast<float>(sum[l]);
    lines.ForEach([&](int64_t at, int64_t l, int64_t) { y[at] *= term[l]; });
  });
}

void Run(const SoftmaxBackwardOp& op, const Call& call) {
  const float* const dy = FloatsOf(call.in[0]);
  const float* const y = FloatsOf(call.in[1]);
  float* const dx = FloatsOf(call.out[0]);
  const LineShape shape = LineShape::Along(call.in[0], op.axis);
  ForEachLines(shape, call.pool, [=]<typename L>(const L& lines) {
    double sum[L::kMost];
    float shift[L::kMost];
    lines.Sum(sum, [=](int64_t at, auto...) { return dy[at] * y[at]; });
    std::copy_n(sum, lines.count(), shift);
    lines.ForEach([&](int64_t at, int64_t l, int64_t) {
      dx[at] = y[at] * (dy[at] - shift[l]);
    });
  });
}

void Run(const ArgExtremeOp& op, const Call& call) {
  const TensorView& in = call.in[0];
  const float* const x = FloatsOf(in);
  const float sign = op.largest ? 1 : -1;
  const LineShape shape = LineShape::Along(in, op.axis);
  Dims found(shape.lines());
  ForEachLines(shape, call.pool, [&]<typename L>(const L& lines) {
    float extreme[L::kMost];
    int32_t first[L::kMost];
    lines.Fold(
        extreme, -INFINITY, [=](int64_t at, auto...) { return sign * x[at]; },
        kMaxOrNan);
    lines.Fold(
        first, INT32_MAX,
        [&](int64_t at, int64_t l, int64_t i) {
          const bool hit = (sign * x[at] == extreme[l]) | (x[at] != x[at]);
          return hit ? static_cast<int32_t>(i) : INT32_MAX;
        },
        [](int32_t a, int32_t b) { return std::min(a, b); });
    std::copy_n(first, lines.count(), &found[lines.first]);
  });
  Dims dims = in.type.dims;
  dims[op.axis] = 1;
  Dims strides = DenseStrides(dims, OrderOf(in.type.dims, in.strides));
  if (!op.keep_dims) strides.erase(strides.begin() + op.axis);
  CopyElements({call.out[0].type, strides, found.data()}, call.out[0],
               &call.pool);
}

}  // namespace sednn::host
