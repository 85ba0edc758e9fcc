#include "dnn/ops/norm.h"

#include <algorithm>

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr OperandSpec kEpsilon = {"epsilon", OperandSpec::kParameter};

// Checks that the operands between x and epsilon are floats with `dims`.
absl::Status CheckParameters(const OpInfo& info, const OperandTypes& in,
                             const Dims& dims, std::string_view meaning) {
  RETURN_IF_ERROR(CheckFloat("x", in[0]));
  for (size_t i = 1; i + 1 < in.size(); ++i) {
    const std::string_view name = info.operands[i].name;
    RETURN_IF_ERROR(CheckFloat(name, in[i]));
    if (in[i].dims != dims || dims.empty()) {
      return Invalid("%s %v must match %s of x %v", name, in[i], meaning,
                     in[0]);
    }
  }
  return absl::OkStatus();
}

std::optional<Range> ParameterRange(std::string_view name) {
  if (name == "scale" || name == "variance") return Range{0.5, 1.5};
  if (name == "bias" || name == "mean") return Range{-0.5, 0.5};
  if (name == "epsilon") return Range{1e-6, 1e-3};
  return std::nullopt;
}

}  // namespace

const OpInfo& RowNormOp::Info() const {
  static const OpInfo layer = {"layer_norm",
                               OpKind::kRowwise,
                               {{"x"}, {"scale"}, {"bias"}, kEpsilon},
                               3};
  static const OpInfo rms = {
      "rms_norm", OpKind::kRowwise, {{"x"}, {"scale"}, kEpsilon}, 2};
  return centered ? layer : rms;
}

absl::StatusOr<Types> RowNormOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  const int axes = std::min(in[1].rank(), x.rank());
  RETURN_IF_ERROR(CheckParameters(
      Info(), in, {x.dims.end() - axes, x.dims.end()}, "the last axes"));
  TensorType statistic{AccumulatorType(x.dtype), x.dims};
  std::fill(statistic.dims.end() - axes, statistic.dims.end(), 1);
  Types results(Info().results, statistic);
  results[0] = x;
  return results;
}

std::vector<Value> RowNormOp::Decompose(const std::vector<Value>& in) const {
  // 256^2 already overflows f16, so widen before squaring.
  const auto wide = [&](Value value) {
    return Convert(value, AccumulatorType(in[0].dtype()));
  };
  ReduceOptions rows = {.keep_dims = true};
  for (int i = 1; i <= in[1].type().rank(); ++i) rows.axes.push_back(-i);

  Value x = wide(in[0]);
  Value mean;
  if (centered) {
    mean = ReduceMean(x, rows);
    x = x - mean;
  }
  const Value inv_std = Rsqrt(ReduceMean(x * x, rows) + wide(in.back()));
  const Value normalized = x * inv_std;
  const Value y = normalized * wide(in[1]);
  if (!centered) return {Convert(y, in[0].dtype()), inv_std};
  return {Convert(y + wide(in[2]), in[0].dtype()), mean, inv_std};
}

std::optional<Range> RowNormOp::ValidRange(int operand,
                                           const OperandTypes&) const {
  return ParameterRange(Info().operands[operand].name);
}

const OpInfo& BatchNormInferenceOp::Info() {
  static const OpInfo info = {
      "batch_norm_inference",
      OpKind::kShorthand,
      {{"x"}, {"scale"}, {"bias"}, {"mean"}, {"variance"}, kEpsilon}};
  return info;
}

absl::StatusOr<Types> BatchNormInferenceOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  if (x.rank() < 2) return Invalid("x must be [N, C, ...], got %v", x);
  RETURN_IF_ERROR(CheckParameters(Info(), in, {x.dims[1]}, "the channels"));
  return Types{x};
}

BatchNormInferenceOp::Terms BatchNormInferenceOp::TermsOf(
    const std::vector<Value>& in, const TensorType& x) {
  const DType wide = AccumulatorType(x.dtype);
  Dims channels(x.rank() - 1, 1);
  channels[0] = x.dims[1];
  const auto per_channel = [&](Value value) {
    return Convert(Reshape(value, channels), wide);
  };
  const Value variance = per_channel(in[4]);
  const Value inv_std = Rsqrt(variance + Convert(in[5], wide));
  return {per_channel(in[3]), per_channel(in[1]) * inv_std, per_channel(in[2])};
}

std::vector<Value> BatchNormInferenceOp::Decompose(
    const std::vector<Value>& in) const {
  const auto [mean, factor, bias] = TermsOf(in, in[0].type());
  const Value y = (Convert(in[0], mean.dtype()) - mean) * factor + bias;
  return {Convert(y, in[0].dtype())};
}

std::optional<Range> BatchNormInferenceOp::ValidRange(
    int operand, const OperandTypes&) const {
  return ParameterRange(Info().operands[operand].name);
}

Value LayerNorm(Value x, Value scale, Value bias, NormOptions options) {
  return Apply(RowNormOp{.centered = true},
               {x, scale, bias, options.epsilon})[0];
}

Value RmsNorm(Value x, Value scale, NormOptions options) {
  return Apply(RowNormOp{}, {x, scale, options.epsilon})[0];
}

Value BatchNormInference(Value x, Value scale, Value bias, Value mean,
                         Value variance, NormOptions options) {
  return Apply(BatchNormInferenceOp{},
               {x, scale, bias, mean, variance, options.epsilon})[0];
}

}  // namespace sednn
