// Batch, instance and group norms and their gradients, in two passes each.
#include <cmath>

#include "dnn/host/norms.h"

namespace sednn::host {
namespace {

// An image as lines that each belong to one channel. Unless the statistics span
// the batch, each sample's channels count apart. Neighbours form a group, which
// has one mean.
class Channels {
 public:
  // Two sums over some pixels of a channel.
  struct Part {
    int64_t channel;
    double pixels;
    double first;
    double second;
  };

  Channels(const TensorView& x, const TensorView& mean, const ThreadPool& pool)
      : pool_(pool), groups_(mean.type.elements()) {
    const int64_t width = x.type.dims[1];
    const int64_t samples = mean.type.rank() == 1 ? 1 : x.type.dims[0];
    const LineShape around = LineShape::Along(x, 1);
    count_ = samples * width;
    shape_ =
        (width == 1 ? LineShape{samples, x.type.elements() / samples, 1}
         : around.inner == 1 ? LineShape{samples, around.outer / samples, width}
                             : LineShape{around.outer * width, around.inner, 1})
            .InParts();
  }

  int64_t count() const { return count_; }
  int64_t groups() const { return groups_; }
  int64_t GroupOf(int64_t channel) const {
    return channel / (count_ / groups_);
  }
  double elements_of_group() const {
    const int64_t elements = shape_.lines() * shape_.length / groups_;
    return static_cast<double>(elements);
  }

  // These give a value for each channel.
  template <typename T>
  std::vector<float> FromGroups(const std::vector<T>& values) const {
    std::vector<float> spread;
    spread.reserve(count_);
    for (const T value : values)
      spread.insert(spread.end(), count_ / groups_, static_cast<float>(value));
    return spread;
  }
  std::vector<float> FromParameter(const TensorView& parameter) const {
    const std::vector<float> values = ReadFloats(parameter);
    std::vector<float> spread;
    while (std::ssize(spread) < count_)
      spread.insert(spread.end(), values.begin(), values.end());
    return spread;
  }

  // `sum(lines, channel, first, second)` gets the first line's channel, and
  // gives both sums of each line, which stays in the cache for the second.
  template <typename Sum>
  std::vector<Part> Parts(Sum sum) const {
    std::vector<Part> parts(shape_.lines() * shape_.parts);
    ForEachLines(shape_, pool_, [&]<typename L>(const L& lines) {
      const int64_t channel = lines.first % count_;
      double first[L::kMost], second[L::kMost];
      sum(lines, channel, first, second);
      for (int64_t l = 0; l < lines.count(); ++l) {
        parts[lines.total + l] = {channel + l,
                                  static_cast<double>(lines.length), first[l],
                                  second[l]};
      }
    });
    return parts;
  }

  // Sets each element of y to `value(offset, channel)`.
  template <typename Value>
  void Fill(float* y, Value value) const {
    ForEachLines(shape_, pool_, [&](const auto& lines) {
      lines.ForEach(
          [=, channel = lines.first % count_](int64_t at, int64_t l, int64_t) {
            y[at] = value(at, channel + l);
          });
    });
  }

 private:
  const ThreadPool& pool_;
  int64_t groups_;
  int64_t count_ = 0;
  LineShape shape_ = {};
};

// By group.
struct Moments {
  std::vector<double> means;
  std::vector<double> variances;
};

Moments MomentsOf(const Channels& channels, const float* x) {
  // A part's squares are taken around its own mean.
  const auto centre_of = [](double sum, double pixels) {
    return static_cast<float>(sum / pixels);
  };
  const std::vector<Channels::Part> parts = channels.Parts(
      [=]<typename L>(const L& lines, int64_t, double* sums, double* squares) {
        float centres[L::kMost];
        lines.Sum(sums, [=](int64_t at, auto...) { return x[at]; });
        for (int64_t l = 0; l < lines.count(); ++l)
          centres[l] = centre_of(sums[l], static_cast<double>(lines.length));
        lines.Sum(squares, [&centres, x](int64_t at, int64_t l, int64_t) {
          return (x[at] - centres[l]) * (x[at] - centres[l]);
        });
      });
  const double share = 1 / channels.elements_of_group();
  std::vector<double> means(channels.groups()), variances(channels.groups());
  for (const Channels::Part& part : parts)
    means[channels.GroupOf(part.channel)] += part.first;
  for (double& mean : means) mean /= channels.elements_of_group();
  for (const auto& [channel, pixels, sum, squares] : parts) {
    const int64_t group = channels.GroupOf(channel);
    const double rounding = sum / pixels - centre_of(sum, pixels);
    const double distance = sum / pixels - means[group];
    variances[group] += (std::max(squares - pixels * rounding * rounding, 0.0) +
                         pixels * distance * distance) *
                        share;
  }
  return {std::move(means), std::move(variances)};
}

void Blend(const TensorView& running, const std::vector<double>& now,
           double factor, float momentum, const TensorView& next) {
  std::vector<float> values = ReadFloats(running);
  for (size_t c = 0; c < values.size(); ++c) {
    // A momentum of 1 must forget even a NaN.
    values[c] = (momentum == 1 ? 0 : (1 - momentum) * values[c]) +
                momentum * static_cast<float>(now[c] * factor);
  }
  WriteIfUsed(values, next);
}

void NormalizeChannels(const Call& call) {
  const Channels channels(call.in[0], call.out[1], call.pool);
  const float* const x = FloatsOf(call.in[0]);
  Moments moments = MomentsOf(channels, x);
  const float epsilon = ReadFloats(call.in.back())[0];
  std::vector<double> of_groups = moments.variances;
  for (double& value : of_groups) value = 1 / std::sqrt(value + epsilon);
  const std::vector<float> means = channels.FromGroups(moments.means),
                           inv_stds = channels.FromGroups(of_groups),
                           scales = channels.FromParameter(call.in[1]),
                           biases = channels.FromParameter(call.in[2]);
  channels.Fill(
      FloatsOf(call.out[0]),
      [x, mean = means.data(), inv_std = inv_stds.data(), scale = scales.data(),
       bias = biases.data()](int64_t at, int64_t c) {
        return (x[at] - mean[c]) * inv_std[c] * scale[c] + bias[c];
      });
  WriteIfUsed(moments.means, call.out[1]);
  WriteIfUsed(of_groups, call.out[2]);
  if (call.out.size() == 3) return;
  const float momentum = ReadFloats(call.in.end()[-2])[0];
  const double count = channels.elements_of_group();
  Blend(call.in[3], moments.means, 1, momentum, call.out[3]);
  Blend(call.in[4], moments.variances, count / std::max(count - 1, 1.0),
        momentum, call.out[4]);
}

void ChannelGradients(const Call& call) {
  const Channels channels(call.in[1], call.in[3], call.pool);
  const std::vector<float> scales = channels.FromParameter(call.in[2]);
  const std::vector<float> means = channels.FromGroups(ReadFloats(call.in[3]));
  const std::vector<float> inv_stds =
      channels.FromGroups(ReadFloats(call.in[4]));
  const float* const dy = FloatsOf(call.in[0]);
  const auto normalized = [x = FloatsOf(call.in[1]), mean = means.data(),
                           inv_std = inv_stds.data()](int64_t at, int64_t c) {
    return (x[at] - mean[c]) * inv_std[c];
  };
  const auto sum = [=](const auto& lines, int64_t channel, double* dscale,
                       double* dbias) {
    lines.Sum(dscale, [=](int64_t at, int64_t l, int64_t) {
      return dy[at] * normalized(at, channel + l);
    });
    lines.Sum(dbias, [=](int64_t at, auto...) { return dy[at]; });
  };
  const int64_t width = call.in[2].type.elements();
  const double share = 1 / channels.elements_of_group();
  std::vector<double> dscales(width), dbiases(width);
  std::vector<double> group_slopes(channels.groups()),
      group_shifts(channels.groups());
  for (const auto& [channel, _, dscale, dbias] : channels.Parts(sum)) {
    const int64_t group = channels.GroupOf(channel);
    dscales[channel % width] += dscale;
    dbiases[channel % width] += dbias;
    group_slopes[group] += dscale * scales[channel] * share;
    group_shifts[group] += dbias * scales[channel] * share;
  }
  const std::vector<float> slopes = channels.FromGroups(group_slopes),
                           shifts = channels.FromGroups(group_shifts);
  channels.Fill(
      FloatsOf(call.out[0]),
      [=, scale = scales.data(), inv_std = inv_stds.data(),
       slope = slopes.data(), shift = shifts.data()](int64_t at, int64_t c) {
        return (dy[at] * scale[c] - normalized(at, c) * slope[c] - shift[c]) *
               inv_std[c];
      });
  WriteIfUsed(dscales, call.out[1]);
  WriteIfUsed(dbiases, call.out[2]);
}

bool IsOverRows(Norm norm) {
  return norm == Norm::kLayer || norm == Norm::kRms;
}

}  // namespace

void Run(const NormOp& op, const Call& call) {
  if (IsOverRows(op.norm)) return NormalizeRows(op.norm != Norm::kRms, call);
  NormalizeChannels(call);
}

void Run(const NormBackwardOp& op, const Call& call) {
  if (IsOverRows(op.norm)) return RowGradients(op.norm != Norm::kRms, call);
  ChannelGradients(call);
}

void Run(const GroupNormOp&, const Call& call) { NormalizeChannels(call); }

void Run(const GroupNormBackwardOp&, const Call& call) {
  ChannelGradients(call);
}

}  // namespace sednn::host
