#include "dnn/ops/norm/split_batch_norm.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/norm/parts.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace norm_parts;

constexpr int kRunningSlot = 4;
// `batch_norm_inference` has it, and `batch_norm_apply` ends before it.
constexpr int kEpsilonSlot = 5;

}  // namespace

const OpInfo& BatchNormInferenceOp::Info() {
  static const OpInfo info = {
      "batch_norm_inference",
      OpKind::kShorthand,
      {{"x"},
       kScale,
       kBias,
       kMean,
       {"variance", OperandSpec::kData, kInvStd.range},
       kEpsilon},
      "(x - mean) / √(variance + epsilon) scale + bias. If these and the "
      "filter are weights, it folds into the convolution before it."};
  return info;
}

const OpInfo& BatchNormApplyOp::Info() {
  static const OpInfo info = {"batch_norm_apply",
                              OpKind::kRowwise,
                              {{"x"}, kScale, kBias, kMean, kInvStd},
                              "(x - mean) inv_std scale + bias: a batch norm "
                              "again, from its statistics."};
  return info;
}

absl::StatusOr<Types> BatchNormInferenceOp::Infer(const OperandTypes& in) {
  const OpInfo& info =
      in.size() > kEpsilonSlot ? Info() : BatchNormApplyOp::Info();
  RETURN_IF_ERROR(NormShape::Of(Norm::kBatch, in[0], in[1]).status());
  RETURN_IF_ERROR(CheckAll(info, in, 1, kEpsilonSlot, in[1].dims));
  return Types{in[0]};
}

BatchNormInferenceOp::Terms BatchNormInferenceOp::TermsOf(
    const std::vector<Value>& in, const TensorType& x) {
  const DType wide = AccumulatorType(x.dtype);
  Dims channels(x.rank() - 1, 1);
  channels[0] = x.dims[1];
  const auto per_channel = [&](Value value) {
    return Convert(Reshape(value, channels), wide);
  };
  Value inv_std = per_channel(in[4]);
  if (in.size() > kEpsilonSlot)
    inv_std = Rsqrt(inv_std + Convert(in[kEpsilonSlot], wide));
  return {per_channel(in[3]), per_channel(in[1]) * inv_std, per_channel(in[2])};
}

std::vector<Value> BatchNormInferenceOp::Decompose(
    const std::vector<Value>& in) const {
  const auto [mean, factor, bias] = TermsOf(in, in[0].type());
  return {Convert((Widen(in[0]) - mean) * factor + bias, in[0].dtype())};
}

const OpInfo& GenstatsOp::Info() {
  static const OpInfo info = {"genstats",
                              OpKind::kRowwise,
                              {{"x"}},
                              "Each channel's sum of x and of x².",
                              {"sum", "square_sum"}};
  return info;
}

absl::StatusOr<Types> GenstatsOp::Infer(const OperandTypes& in) {
  ASSIGN_OR_RETURN(const TensorType statistic, StatisticOf(in[0]));
  return Types(2, statistic);
}

std::vector<Value> GenstatsOp::Decompose(const std::vector<Value>& in) const {
  const Value x = Widen(in[0]);
  const auto sum = [&](Value terms) {
    return Reshape(SumTo(terms, PerChannel(x.dims())), {x.dims()[1]});
  };
  return {sum(x), sum(x * x)};
}

const OpInfo& BnFinalizeOp::Info() {
  static const OpInfo info = {
      "bn_finalize",
      OpKind::kRowwise,
      {{"sum"},
       {"square_sum"},
       kScale,
       kBias,
       kRunningMean,
       kRunningVariance,
       kMomentum,
       kEpsilon},
      "From `genstats` over `count` elements: the batch norm as x eq_scale + "
      "eq_bias, and its other results. The variance is a difference of "
      "squares, held at 0 or more, so it loses precision where the mean is far "
      "above the spread; `batch_norm` does not.",
      {"eq_scale", "eq_bias", "mean", "inv_std", "next_mean", "next_variance"},
      {{4, kRunningSlot}, {5, kRunningSlot + 1}}};
  return info;
}

absl::StatusOr<Types> BnFinalizeOp::Infer(const OperandTypes& in) {
  const Dims channels = {in[0].elements()};
  RETURN_IF_ERROR(CheckAll(Info(), in, 0, kRunningSlot + 2, channels));
  if (count < 1) return Invalid("count must be at least 1, got %d", count);
  Types results(4, {AccumulatorType(in[0].dtype), channels});
  RETURN_IF_ERROR(AddRunningTypes(in, kRunningSlot, results));
  return results;
}

std::vector<Value> BnFinalizeOp::Decompose(const std::vector<Value>& in) const {
  const Value mean = Widen(in[0]) / static_cast<double>(count);
  const auto wide = [&](Value value) { return Convert(value, mean.dtype()); };
  const Value power = wide(in[1]) / static_cast<double>(count);
  const Value variance = Relu(power - mean * mean);
  const Value inv_std = Rsqrt(variance + wide(in.back()));
  const Value factor = wide(in[2]) * inv_std;
  const Value shift = mean * factor;
  std::vector<Value> results = {factor, wide(in[3]) - shift, mean, inv_std};
  AddRunningValues(absl::MakeSpan(in).subspan(kRunningSlot), mean, variance,
                   count, results);
  return results;
}

std::optional<Range> BnFinalizeOp::ValidRange(int operand,
                                              const OperandTypes&) const {
  const auto n = static_cast<double>(count);
  if (operand > 1) return std::nullopt;
  return operand == 0 ? Range{-n / 2, n / 2} : Range{n, 2 * n};
}

const OpInfo& DbnWeightOp::Info() {
  static const OpInfo info = {"dbn_weight",
                              OpKind::kRowwise,
                              {{"dy"}, {"x"}, kScale, kMean, kInvStd},
                              "`batch_norm_backward` without its pass over x: "
                              "dx is dy eq_dy + x eq_x + eq_bias.",
                              {"dscale", "dbias", "eq_dy", "eq_x", "eq_bias"}};
  return info;
}

absl::StatusOr<Types> DbnWeightOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(NormBackwardOp{Norm::kBatch}.Infer(in).status());
  ASSIGN_OR_RETURN(const TensorType statistic, StatisticOf(in[1]));
  return Types(5, statistic);
}

std::vector<Value> DbnWeightOp::Decompose(const std::vector<Value>& in) const {
  const Value x = Widen(in[1]);
  const Dims channels = PerChannel(x.dims());
  const Value dy = Convert(in[0], x.dtype());
  const Value mean = Beside(x, in[3], channels);
  const Value inv_std = Beside(x, in[4], channels);
  const Value dscale = SumTo((x - mean) * dy, channels) * inv_std;
  const Value dbias = SumTo(dy, channels);
  const Value eq_dy = Beside(x, in[2], channels) * inv_std;
  const Value share = eq_dy / -static_cast<double>(ProductWithout(x.dims(), 1));
  const Value eq_x = share * inv_std * dscale;
  const Value shift = mean * eq_x;
  std::vector<Value> results = {dscale, dbias, eq_dy, eq_x,
                                share * dbias - shift};
  for (Value& result : results) result = Reshape(result, in[2].dims());
  return results;
}

std::vector<Op> SplitBatchNormOps() {
  return {BatchNormInferenceOp{}, BatchNormApplyOp{}, GenstatsOp{},
          BnFinalizeOp{}, DbnWeightOp{}};
}

Value BatchNormInference(Value x, Value scale, Value bias, Value mean,
                         Value variance, const NormOptions& options) {
  return Apply(BatchNormInferenceOp{},
               {x, scale, bias, mean, variance, options.epsilon})[0];
}

}  // namespace sednn
