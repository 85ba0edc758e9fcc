#include "dnn/reference/windows.h"

#include <cmath>

namespace sednn::reference {
namespace {

// Calls `visit(tap, offset in x)` for the taps of the window at `index` that
// meet no padding. Taps count in row-major order.
template <typename Visitor>
void ForEachTap(const Window& window, const Array& x, const Dims& index,
                Visitor visit) {
  Dims source = index;
  int64_t count = 0;
  ForEachIndex(window.taps, [&](const Dims& tap) {
    for (size_t i = 0; i < tap.size(); ++i) {
      const int64_t step = window.flip ? window.taps[i] - 1 - tap[i] : tap[i];
      source[i + 2] = index[i + 2] * window.stride[i] - window.padding[i] +
                      step * window.dilation[i];
    }
    if (x.Contains(source)) visit(count, x.Offset(source));
    ++count;
  });
}

double Divisor(const Pooling& op, const Array& x, const Dims& index) {
  double count = 0;
  ForEachTap(op.motion(), x, index, [&](int64_t, int64_t) { ++count; });
  return op.include_padding ? static_cast<double>(Product(op.window)) : count;
}

}  // namespace

void Fill(const ConvOp& op, const Arrays& in, std::vector<Array>& out) {
  const auto [x, w, y] = op.Roles<const Array*>(in[0], in[1], out.data());
  const Window window = op.window(w->dims);
  const int64_t channels = w->dims[1];
  const int64_t pixels = Product(Spatial(x->dims));
  const int64_t taps = Product(window.taps);
  std::vector<double>& result = out[0].data;
  ForEachIndex(y->dims, [&](const Dims& index) {
    const int64_t k = y->Offset(index);
    Dims first = index;
    first[1] = index[1] / (w->dims[0] / op.groups) * channels;
    ForEachTap(window, *x, first, [&](int64_t tap, int64_t i) {
      int64_t j = index[1] * channels * taps + tap;
      for (int64_t c = 0; c < channels; ++c, i += pixels, j += taps) {
        if (op.pass == ConvOp::kForward) result[k] += x->data[i] * w->data[j];
        if (op.pass == ConvOp::kDgrad) result[i] += y->data[k] * w->data[j];
        if (op.pass == ConvOp::kWgrad) result[j] += y->data[k] * x->data[i];
      }
    });
  });
  for (int64_t i = 0; i < std::ssize(result); ++i) out[0].Set(i, result[i]);
}

void Fill(const PoolOp& op, const Arrays& in, std::vector<Array>& out) {
  const Array& x = *in[0];
  ForEachIndex(out[0].dims, [&](const Dims& index) {
    double& y = out[0][index];
    if (!op.average) y = -INFINITY;
    bool first = true;
    ForEachTap(op.motion(), x, index, [&](int64_t tap, int64_t i) {
      if (op.average) {
        y += x.data[i];
      } else if (std::exchange(first, false) || x.data[i] > y ||
                 std::isnan(x.data[i])) {
        y = x.data[i];
        out[1].Set(out[1].Offset(index), tap);
      }
    });
    if (op.average) y /= Divisor(op, x, index);
  });
}

void Fill(const PoolBackwardOp& op, const Arrays& in, std::vector<Array>& out) {
  Array& dx = out[0];
  ForEachIndex(in[0]->dims, [&](const Dims& index) {
    const double share =
        (*in[0])[index] / (op.average ? Divisor(op, dx, index) : 1);
    ForEachTap(op.motion(), dx, index, [&](int64_t tap, int64_t i) {
      if (op.average || (*in[1])[index] == static_cast<double>(tap))
        dx.data[i] += share;
    });
  });
}

}  // namespace sednn::reference
