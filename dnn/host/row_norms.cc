// Layer, RMS and batch norms and their gradients. Sums are in f64.
#include <cmath>

#include "dnn/host/dense_lines.h"

namespace sednn::host {
namespace {

// In row-major order.
std::vector<float> Read(const TensorView& x) {
  std::vector<float> values(x.type.elements());
  CopyElements(
      x, {{kF32, x.type.dims}, RowMajorStrides(x.type.dims), values.data()});
  return values;
}

template <typename T>
void Write(std::vector<T>& values, const TensorView& to) {
  if (to.data == nullptr) return;
  const Dims& dims = to.type.dims;
  CopyElements({{kDTypeOf<T>, dims}, RowMajorStrides(dims), values.data()}, to);
}

LineShape RowsOf(const TensorView& x, const TensorView& scale) {
  const int64_t length = scale.type.elements();
  return {x.type.elements() / length, length, 1};
}

void NormalizeRows(bool centered, const Call& call) {
  const LineShape shape = RowsOf(call.in[0], call.in[1]);
  const std::vector<float> scales = Read(call.in[1]);
  const std::vector<float> biases =
      call.in.size() > 3 ? Read(call.in[2]) : std::vector(scales.size(), -0.f);
  std::vector<float> means(shape.outer), inv_stds(shape.outer);
  const auto normalize = [&, x = FloatsOf(call.in[0]),
                          y = FloatsOf(call.out[0]), scale = scales.data(),
                          bias = biases.data(),
                          epsilon = Read(call.in.back())[0]](const auto& row) {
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
  if (centered) Write(means, call.out[1]);
  Write(inv_stds, call.out.back());
}

void RowGradients(bool centered, const Call& call) {
  constexpr int64_t kMostTasks = 32;
  const LineShape shape = RowsOf(call.in[1], call.in[2]);
  const std::vector<float> scales = Read(call.in[2]);
  const std::vector<float> inv_stds = Read(call.in.back());
  const std::vector<float> means =
      centered ? Read(call.in[3]) : std::vector<float>(shape.outer);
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
  Write(dscales, call.out[1]);
  Write(dbiases, call.out[2]);
}

// An image as lines that each belong to one channel.
class Channels {
 public:
  Channels(const TensorView& x, const ThreadPool& pool)
      : pool_(pool), count_(x.type.dims[1]) {
    const LineShape around = LineShape::Along(x, 1);
    shape_ =
        (around.inner == 1 ? LineShape{1, around.outer, count_}
                           : LineShape{around.outer * count_, around.inner, 1})
            .InParts();
  }

  int64_t count() const { return count_; }
  double pixels() const {
    const int64_t pixels = shape_.lines() / count_ * shape_.length;
    return static_cast<double>(pixels);
  }

  // Calls `visit(lines, channel)`, with the first line's.
  template <typename Visit>
  void ForEach(Visit visit) const {
    ForEachLines(shape_, pool_, [&](const auto& lines) {
      visit(lines, lines.first % count_);
    });
  }

  // By channel: the sum of `term(offset, channel)`.
  template <typename Term>
  std::vector<double> Sum(Term term) const {
    std::vector<double> parts(shape_.lines() * shape_.parts), sums(count_);
    ForEach([&]<typename L>(const L& lines, int64_t channel) {
      double own[L::kMost];
      lines.Sum(own, [=](int64_t at, int64_t l, int64_t) {
        return term(at, channel + l);
      });
      std::copy_n(own, lines.count(), &parts[lines.total]);
    });
    const int64_t run = shape_.inner == 1 ? shape_.parts : 1;
    for (auto part = parts.begin(); part != parts.end();) {
      for (double& sum : sums) {
        for (int64_t i = 0; i < run; ++i) sum += *part++;
      }
    }
    return sums;
  }

  // Sets each element of y to `value(offset, channel)`.
  template <typename Value>
  void Fill(float* y, Value value) const {
    ForEach([&](const auto& lines, int64_t channel) {
      lines.ForEach([=](int64_t at, int64_t l, int64_t) {
        y[at] = value(at, channel + l);
      });
    });
  }

 private:
  const ThreadPool& pool_;
  int64_t count_;
  LineShape shape_ = {};
};

void Blend(const TensorView& running, const std::vector<float>& now,
           float factor, float momentum, const TensorView& next) {
  std::vector<float> values = Read(running);
  for (size_t c = 0; c < values.size(); ++c) {
    // A momentum of 1 must forget even a NaN.
    values[c] = (momentum == 1 ? 0 : (1 - momentum) * values[c]) +
                momentum * (now[c] * factor);
  }
  Write(values, next);
}

void NormalizeChannels(const Call& call) {
  const Channels channels(call.in[0], call.pool);
  const double pixels = channels.pixels();
  const auto averages = [&](auto term) {
    std::vector<float> values;
    for (const double sum : channels.Sum(term))
      values.push_back(static_cast<float>(sum / pixels));
    return values;
  };
  const float* const x = FloatsOf(call.in[0]);
  std::vector<float> means =
      averages([=](int64_t at, int64_t) { return x[at]; });
  const float* const mean = means.data();
  const std::vector<float> variances = averages([=](int64_t at, int64_t c) {
    return (x[at] - mean[c]) * (x[at] - mean[c]);
  });
  const float epsilon = Read(call.in.back())[0];
  std::vector<float> inv_stds;
  inv_stds.reserve(variances.size());
  for (const float variance : variances)
    inv_stds.push_back(1 / std::sqrt(variance + epsilon));
  const std::vector<float> scales = Read(call.in[1]), biases = Read(call.in[2]);
  channels.Fill(FloatsOf(call.out[0]),
                [=, inv_std = inv_stds.data(), scale = scales.data(),
                 bias = biases.data()](int64_t at, int64_t c) {
                  return (x[at] - mean[c]) * inv_std[c] * scale[c] + bias[c];
                });
  Write(means, call.out[1]);
  Write(inv_stds, call.out[2]);
  if (call.out.size() == 3) return;
  const float momentum = Read(call.in.end()[-2])[0];
  const auto unbias = static_cast<float>(pixels / std::max(pixels - 1, 1.0));
  Blend(call.in[3], means, 1, momentum, call.out[3]);
  Blend(call.in[4], variances, unbias, momentum, call.out[4]);
}

void ChannelGradients(const Call& call) {
  const Channels channels(call.in[1], call.pool);
  const std::vector<float> scales = Read(call.in[2]), means = Read(call.in[3]),
                           inv_stds = Read(call.in[4]);
  const float* const dy = FloatsOf(call.in[0]);
  const auto normalized = [x = FloatsOf(call.in[1]), mean = means.data(),
                           inv_std = inv_stds.data()](int64_t at, int64_t c) {
    return (x[at] - mean[c]) * inv_std[c];
  };
  std::vector<double> dscales = channels.Sum(
      [=](int64_t at, int64_t c) { return dy[at] * normalized(at, c); });
  std::vector<double> dbiases =
      channels.Sum([=](int64_t at, int64_t) { return dy[at]; });
  std::vector<float> factors, slopes, shifts;
  for (int64_t c = 0; c < channels.count(); ++c) {
    factors.push_back(scales[c] * inv_stds[c]);
    slopes.push_back(static_cast<float>(dscales[c] / channels.pixels()));
    shifts.push_back(static_cast<float>(dbiases[c] / channels.pixels()));
  }
  channels.Fill(
      FloatsOf(call.out[0]), [=, factor = factors.data(), slope = slopes.data(),
                              shift = shifts.data()](int64_t at, int64_t c) {
        return (dy[at] - normalized(at, c) * slope[c] - shift[c]) * factor[c];
      });
  Write(dscales, call.out[1]);
  Write(dbiases, call.out[2]);
}

}  // namespace

void Run(const NormOp& op, const Call& call) {
  if (op.norm == Norm::kBatch) return NormalizeChannels(call);
  NormalizeRows(op.norm != Norm::kRms, call);
}

void Run(const NormBackwardOp& op, const Call& call) {
  if (op.norm == Norm::kBatch) return ChannelGradients(call);
  RowGradients(op.norm != Norm::kRms, call);
}

}  // namespace sednn::host
