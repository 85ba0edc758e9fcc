// Layer and RMS norms and their gradients.
#include <cmath>

#include "dnn/host/norms.h"

namespace sednn::host {
namespace {

LineShape RowsOf(const TensorView& x, const TensorView& scale) {
  const int64_t length = scale.type.elements();
  return {x.type.elements() / length, length, 1};
}

}  // namespace

void NormalizeRows(bool centered, const Call& call) {
  const LineShape shape = RowsOf(call.in[0], call.in[1]);
  const std::vector<float> scales = ReadFloats(call.in[1]);
  const std::vector<float> biases = call.in.size() > 3
                                        ? ReadFloats(call.in[2])
                                        : std::vector(scales.size(), -0.f);
  std::vector<float> means(shape.outer), inv_stds(shape.outer);
  const auto normalize =
      [&, x = FloatsOf(call.in[0]), y = FloatsOf(call.out[0]),
       scale = scales.data(), bias = biases.data(),
       epsilon = ReadFloats(call.in.back())[0]](const auto& row) {
        const double share = 1 / static_cast<double>(row.length);
        double sum = 0;
        if (centered) row.Sum(&sum, [=](int64_t at, auto...) { return x[at]; });
        const auto mean = static_cast<float>(sum * share);
        row.Sum(&sum, [=](int64_t at, auto...) {
          return (x[at] - mean) * (x[at] - mean);
        });
        const float inv_std =
            1 / std::sqrt(static_cast<float>(sum * share) + epsilon);
        row.ForEach([=](int64_t at, int64_t, int64_t i) {
          y[at] = (x[at] - mean) * inv_std * scale[i] + bias[i];
        });
        means[row.first] = mean, inv_stds[row.first] = inv_std;
      };
  ForEachLines<false>(shape, TasksFor(shape), call.pool, normalize);
  if (centered) WriteIfUsed(means, call.out[1]);
  WriteIfUsed(inv_stds, call.out.back());
}

void RowGradients(bool centered, const Call& call) {
  constexpr int64_t kMostTasks = 32;
  const LineShape shape = RowsOf(call.in[1], call.in[2]);
  const std::vector<float> scales = ReadFloats(call.in[2]);
  const std::vector<float> inv_stds = ReadFloats(call.in.back());
  const std::vector<float> means =
      centered ? ReadFloats(call.in[3]) : std::vector<float>(shape.outer);
  const int64_t length = shape.length;
  const int64_t tasks = std::min({TasksFor(shape), shape.outer, kMostTasks});
  // Each task has its own sums, a cache line apart.
  const int64_t pitch = length + 8;
  std::vector<double> dscales(tasks * pitch), dbiases(tasks * pitch);
  const auto differentiate = [&, dy = FloatsOf(call.in[0]),
                              x = FloatsOf(call.in[1]), scale = scales.data(),
                              dx = FloatsOf(call.out[0])](const auto& row) {
    const float mean = means[row.first], inv_std = inv_stds[row.first];
    const auto normalized = [=](int64_t at) {
      return (x[at] - mean) * inv_std;
    };
    const auto average = [&](auto term) {
      double sum = 0;
      row.Sum(&sum, [=](int64_t at, int64_t, int64_t i) {
        return term(at) * scale[i];
      });
      return static_cast<float>(sum / static_cast<double>(length));
    };
    const float slope =
        average([=](int64_t at) { return dy[at] * normalized(at); });
    const float shift =
        centered ? average([=](int64_t at) { return dy[at]; }) : 0;
    double* const dscale = &dscales[row.task * pitch];
    double* const dbias = &dbiases[row.task * pitch];
    row.ForEach([=](int64_t at, int64_t, int64_t i) {
      const float given = dy[at], own = normalized(at);
      dscale[i] += given * own;
      dbias[i] += given;
      dx[at] = (given * scale[i] - own * slope - shift) * inv_std;
    });
  };
  ForEachLines<false>(shape, tasks, call.pool, differentiate);
  for (int64_t task = 1; task < tasks; ++task) {
    AddRow(&dscales[task * pitch], length, dscales.data());
    AddRow(&dbiases[task * pitch], length, dbiases.data());
  }
  WriteIfUsed(dscales, call.out[1]);
  WriteIfUsed(dbiases, call.out[2]);
}

}  // namespace sednn::host
