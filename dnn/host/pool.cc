#include <cmath>

#include "dnn/host/taps.h"

namespace sednn::host {
namespace {

// Of the average at `index` in y.
double Divisor(const Pooling& op, const Dims& x, const Dims& index) {
  int64_t count = 1;
  for (size_t i = 0; i < op.window.size(); ++i) {
    const int64_t start = index[i + 2] * op.stride[i] - op.padding[i];
    count *= op.include_padding ? op.window[i]
                                : std::min(start + op.window[i], x[i + 2]) -
                                      std::max<int64_t>(start, 0);
  }
  return static_cast<double>(count);
}

}  // namespace

void Run(const PoolOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const int64_t channels = x.type.dims[1];
  const Taps taps(op.motion(), call.out[0], x, /*backward=*/false);
  call.pool.ParallelFor(taps.positions(), [&](int64_t position) {
    std::vector<double> total(channels);
    std::vector<double> pixel(channels);
    Dims chosen(channels, kNone);
    const Dims index = taps.Visit(position, [&](int64_t tap, const Dims& at) {
      ReadPixel(x, at, 0, channels, pixel.data());
      for (int64_t c = 0; c < channels; ++c) {
        if (op.average) {
          total[c] += pixel[c];
        } else if (chosen[c] == kNone || pixel[c] > total[c] ||
                   std::isnan(pixel[c])) {
          total[c] = pixel[c];
          chosen[c] = tap;
        }
      }
    });
    if (op.average) {
      const double divisor = Divisor(op, x.type.dims, index);
      for (double& sum : total) sum /= divisor;
    } else {
      WritePixel(call.out[1], index, 0, channels, chosen.data());
    }
    WritePixel(call.out[0], index, 0, channels, total.data());
  });
}

void Run(const PoolBackwardOp& op, const Call& call) {
  const int64_t channels = op.input[1];
  const Taps taps(op.motion(), call.out[0], call.in[0], /*backward=*/true);
  call.pool.ParallelFor(taps.positions(), [&](int64_t position) {
    std::vector<double> total(channels);
    std::vector<double> dy(channels);
    Dims chosen(channels);
    const Dims index = taps.Visit(position, [&](int64_t tap, const Dims& at) {
      ReadPixel(call.in[0], at, 0, channels, dy.data());
      if (!op.average) ReadPixel(call.in[1], at, 0, channels, chosen.data());
      const double divisor = op.average ? Divisor(op, op.input, at) : 1;
      for (int64_t c = 0; c < channels; ++c) {
        if (op.average || chosen[c] == tap) total[c] += dy[c] / divisor;
      }
    });
    WritePixel(call.out[0], index, 0, channels, total.data());
  });
}

}  // namespace sednn::host
