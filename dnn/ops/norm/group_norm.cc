#include "dnn/ops/norm/group_norm.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/norm/parts.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace norm_parts;

// Checks x, and gives the type of a statistic.
absl::StatusOr<TensorType> StatisticOfGroups(const TensorType& x,
                                             int64_t groups) {
  ASSIGN_OR_RETURN(const TensorType of_channels, StatisticOf(x));
  if (groups < 1 || x.dims[1] % groups != 0)
    return Invalid("%d groups must divide the channels of x %v", groups, x);
  return TensorType{of_channels.dtype, {x.dims[0], groups}};
}

// x as [N, groups, channels of a group, spatial...], and what broadcasts to it.
struct GroupShape {
  GroupShape(const Dims& given, int64_t groups)
      : x(given), parameters(x.size() + 1, 1), statistics(parameters) {
    x[1] /= groups;
    x.insert(x.begin() + 1, groups);
    statistics[0] = x[0];
    statistics[1] = parameters[1] = groups;
    parameters[2] = x[2];
  }

  // Of `terms`, or of sums of them, over each group.
  Value Average(Value terms) const {
    const int64_t count = Product(Dims(x.begin() + 2, x.end()));
    return SumTo(terms, statistics) / static_cast<double>(count);
  }

  Dims x;
  Dims parameters;
  Dims statistics;
};

}  // namespace

const OpInfo& GroupNormOp::Info() {
  static const OpInfo info = {
      "group_norm",
      OpKind::kRowwise,
      {{"x"}, kScale, kBias, kEpsilon},
      "Over each of so many `groups` of neighbouring channels of x [N, C, "
      "spatial...], and its spatial axes. Parameters are [C], and statistics "
      "[N, groups].",
      {"y", "mean", "inv_std"}};
  return info;
}

absl::StatusOr<Types> GroupNormOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  ASSIGN_OR_RETURN(const TensorType statistic, StatisticOfGroups(x, groups));
  RETURN_IF_ERROR(CheckAll(Info(), in, 1, 3, {x.dims[1]}));
  return Types{x, statistic, statistic};
}

std::vector<Value> GroupNormOp::Decompose(const std::vector<Value>& in) const {
  const GroupShape shape(in[0].dims(), groups);
  const Value x = Reshape(Widen(in[0]), shape.x);
  const Value mean = shape.Average(x);
  const Value centred = x - mean;
  const Value inv_std =
      Rsqrt(shape.Average(centred * centred) + Convert(in[3], x.dtype()));
  const Value y = centred * inv_std * Beside(x, in[1], shape.parameters) +
                  Beside(x, in[2], shape.parameters);
  const Dims port = {shape.x[0], groups};
  return {Like(in[0], y), Reshape(mean, port), Reshape(inv_std, port)};
}

const OpInfo& GroupNormBackwardOp::Info() {
  static const OpInfo info = {
      "group_norm_backward",
      OpKind::kRowwise,
      {{"dy"}, {"x"}, kScale, kMean, kInvStd},
      "The gradients, from the forward pass's statistics. The last two have "
      "the type of `scale`.",
      {"dx", "dscale", "dbias"}};
  return info;
}

absl::StatusOr<Types> GroupNormBackwardOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[1];
  const TensorType& mean = in[3];
  if (mean.rank() != 2)
    return Invalid("mean must be [N, groups], got %v", mean);
  ASSIGN_OR_RETURN(const TensorType statistic,
                   StatisticOfGroups(x, mean.dims[1]));
  RETURN_IF_ERROR(CheckAll(Info(), in, 0, 1, x.dims));
  RETURN_IF_ERROR(CheckAll(Info(), in, 2, 3, {x.dims[1]}));
  RETURN_IF_ERROR(CheckAll(Info(), in, 3, 5, statistic.dims));
  return Types{x, in[2], in[2]};
}

std::vector<Value> GroupNormBackwardOp::Decompose(
    const std::vector<Value>& in) const {
  const GroupShape shape(in[1].dims(), in[3].dims()[1]);
  const Value x = Reshape(Widen(in[1]), shape.x);
  const Value dy = Beside(x, in[0], shape.x);
  const Value scale = Beside(x, in[2], shape.parameters);
  const Value inv_std = Beside(x, in[4], shape.statistics);
  const Value normalized = (x - Beside(x, in[3], shape.statistics)) * inv_std;
  // One pass over the pixels gives all that the other sums need.
  Dims channels = shape.parameters;
  channels[0] = shape.x[0];
  const Value dscales = SumTo(dy * normalized, channels);
  const Value dbiases = SumTo(dy, channels);
  const Value dx = dy * scale - normalized * shape.Average(dscales * scale) -
                   shape.Average(dbiases * scale);
  return {Like(in[1], dx * inv_std),
          Like(in[2], SumTo(dscales, shape.parameters)),
          Like(in[2], SumTo(dbiases, shape.parameters))};
}

Normalized GroupNorm(Value x, Value scale, Value bias, int64_t groups,
                     const NormOptions& options) {
  const auto results =
      Apply(GroupNormOp{groups}, {x, scale, bias, options.epsilon});
  return {results[0], results[1], results[2]};
}

NormGradients GroupNormBackward(Value dy, Value x, Value scale,
                                const Normalized& forward) {
  const auto results = Apply(GroupNormBackwardOp{},
                             {dy, x, scale, forward.mean, forward.inv_std});
  return {results[0], results[1], results[2]};
}

}  // namespace sednn
