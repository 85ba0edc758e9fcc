#include "dnn/ops/norm/norm.h"

#include <algorithm>

#include "dnn/ops/checks.h"
#include "dnn/ops/norm/group_norm.h"
#include "dnn/ops/norm/parts.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace norm_parts;

constexpr int kRunningSlot = 3;

OpInfo Forward(std::string_view name, std::string_view doc) {
  return {name,
          OpKind::kRowwise,
          {{"x"}, kScale, kBias, kEpsilon},
          doc,
          {"y", "mean", "inv_std"}};
}

OpInfo Backward(std::string_view name) {
  return {name,
          OpKind::kRowwise,
          {{"dy"}, {"x"}, kScale, kMean, kInvStd},
          "The gradients, from the forward pass's statistics. The last two "
          "have the type of `scale`.",
          {"dx", "dscale", "dbias"}};
}

// The number of elements of x behind one statistic.
int64_t CountOf(const Dims& x, const NormShape& shape) {
  int64_t count = 1;
  for (size_t i = 0; i < x.size(); ++i)
    count *= shape.statistics[i] == 1 ? x[i] : 1;
  return count;
}

}  // namespace

absl::StatusOr<NormShape> NormShape::Of(Norm norm, const TensorType& x,
                                        const TensorType& scale) {
  RETURN_IF_ERROR(CheckFloat("x", x));
  const auto mismatch = [&](std::string_view rule) {
    return Invalid("scale %v must match %s of x %v", scale, rule, x);
  };
  NormShape shape = {Dims(x.rank(), 1), x.dims};
  if (norm == Norm::kInstance || norm == Norm::kBatch) {
    if (x.rank() < 2) return Invalid("x must be [N, C, ...], got %v", x);
    if (scale.dims != Dims{x.dims[1]}) return mismatch("the channels");
    shape.parameters[1] = x.dims[1];
    shape.statistics = shape.parameters;
    shape.statistics_port = {x.dims[1]};
    if (norm == Norm::kBatch) return shape;
    shape.statistics[0] = x.dims[0];
    shape.statistics_port = {x.dims[0], x.dims[1]};
    return shape;
  }
  const bool adaptive = norm == Norm::kAdaptiveLayer;
  const std::string_view rule =
      adaptive ? "the rank, and 1 or each size," : "the last axes";
  const int first = x.rank() - scale.rank();
  if (scale.rank() == 0 || (adaptive ? first != 0 : first < 0))
    return mismatch(rule);
  for (int axis = first; axis < x.rank(); ++axis) {
    const int64_t size = shape.parameters[axis] = scale.dims[axis - first];
    if (size != x.dims[axis] && (!adaptive || size != 1)) return mismatch(rule);
    if (size != 1 && (!adaptive || axis > 0)) shape.statistics[axis] = 1;
  }
  shape.statistics_port = shape.statistics;
  return shape;
}

const OpInfo& NormOp::Info() const {
  static const OpInfo infos[] = {
      Forward("layer_norm",
              "(x - mean) inv_std scale + bias, where inv_std = 1 / √(variance "
              "+ epsilon), over the last axes of x, which `scale` has. The "
              "statistics keep those axes as size 1."),
      {"rms_norm",
       OpKind::kRowwise,
       {{"x"}, kScale, {"bias", OperandSpec::kOptional, kBias.range}, kEpsilon},
       "Likewise, with a mean of 0.",
       {"y", "inv_std"}},
      Forward("adaptive_layer_norm",
              "Likewise, with parameters of the rank of x, over the axes after "
              "the first where they are not 1. With [B, 1, D] for x [B, S, D], "
              "each sample has its own."),
      Forward("instance_norm",
              "Over the spatial axes of x [N, C, spatial...]. Parameters are "
              "[C], and statistics [N, C]."),
      {"batch_norm",
       OpKind::kRowwise,
       {{"x"},
        kScale,
        kBias,
        kRunningMean,
        kRunningVariance,
        kMomentum,
        kEpsilon},
       "Over all axes of x [N, C, ...] but the channels; all else is [C]. "
       "Running statistics add the last two results: (1 - momentum) old + "
       "momentum new, with the unbiased variance, or 0 for one element. An "
       "empty batch leaves them as they are.",
       {"y", "mean", "inv_std", "next_mean", "next_variance"},
       {{3, kRunningSlot}, {4, kRunningSlot + 1}}}};
  return infos[static_cast<int>(norm)];
}

absl::StatusOr<Types> NormOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  ASSIGN_OR_RETURN(const NormShape shape, NormShape::Of(norm, x, in[1]));
  const size_t end = kRunningSlot + (norm == Norm::kBatch ? 2 : 0);
  RETURN_IF_ERROR(CheckAll(Info(), in, 1, end, in[1].dims));
  Types results(norm == Norm::kRms ? 2 : 3,
                {AccumulatorType(x.dtype), shape.statistics_port});
  results[0] = x;
  if (norm == Norm::kBatch)
    RETURN_IF_ERROR(AddRunningTypes(in, kRunningSlot, results));
  return results;
}

std::vector<Value> NormOp::Decompose(const std::vector<Value>& in) const {
  const NormShape shape = *NormShape::Of(norm, in[0].type(), in[1].type());
  const int64_t count = CountOf(in[0].dims(), shape);
  const auto average = [&](Value terms) {
    return SumTo(terms, shape.statistics) / static_cast<double>(count);
  };
  // 256^2 already overflows f16, so widen before squaring.
  Value x = Widen(in[0]);
  std::vector<Value> results(1);
  Value mean;
  if (norm != Norm::kRms) {
    mean = average(x);
    x = x - mean;
    results.push_back(Reshape(mean, shape.statistics_port));
  }
  const Value variance = average(x * x);
  const Value inv_std = Rsqrt(variance + Convert(in.back(), x.dtype()));
  results.push_back(Reshape(inv_std, shape.statistics_port));
  const Value normalized = x * inv_std;
  Value y = normalized * Beside(x, in[1], shape.parameters);
  if (in[2]) y = y + Beside(x, in[2], shape.parameters);
  results[0] = Convert(y, in[0].dtype());
  if (norm == Norm::kBatch) {
    AddRunningValues(absl::MakeSpan(in).subspan(kRunningSlot), mean, variance,
                     count, results);
  }
  return results;
}

const OpInfo& NormBackwardOp::Info() const {
  static const OpInfo infos[] = {Backward("layer_norm_backward"),
                                 [] {
                                   OpInfo info = Backward("rms_norm_backward");
                                   info.operands.erase(info.operands.end() - 2);
                                   return info;
                                 }(),
                                 Backward("adaptive_layer_norm_backward"),
                                 Backward("instance_norm_backward"),
                                 Backward("batch_norm_backward")};
  return infos[static_cast<int>(norm)];
}

absl::StatusOr<Types> NormBackwardOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[1];
  const TensorType& scale = in[2];
  ASSIGN_OR_RETURN(const NormShape shape, NormShape::Of(norm, x, scale));
  RETURN_IF_ERROR(CheckAll(Info(), in, 0, 1, x.dims));
  RETURN_IF_ERROR(CheckFloat("scale", scale));
  RETURN_IF_ERROR(CheckAll(Info(), in, 3, in.size(), shape.statistics_port));
  return Types{x, scale, scale};
}

std::vector<Value> NormBackwardOp::Decompose(
    const std::vector<Value>& in) const {
  const NormShape shape = *NormShape::Of(norm, in[1].type(), in[2].type());
  const bool centered = norm != Norm::kRms;
  Value x = Widen(in[1]);
  if (centered) x = x - Beside(x, in[3], shape.statistics);
  const Value dy = Convert(in[0], x.dtype());
  const Value scale = Beside(x, in[2], shape.parameters);
  const Value inv_std = Beside(x, in.back(), shape.statistics);
  const Value normalized = x * inv_std;
  const Value weighted = dy * normalized;
  const Value dscale = SumTo(weighted, shape.parameters);
  const Value dbias = SumTo(dy, shape.parameters);

  // The mean of `terms * scale`. A batch norm has that sum already.
  const auto average = [&](Value terms, Value sum) {
    const Value total = shape.statistics == shape.parameters
                            ? sum * scale
                            : SumTo(terms * scale, shape.statistics);
    return total / static_cast<double>(CountOf(x.dims(), shape));
  };
  const Value along = normalized * average(weighted, dscale);
  Value dx = dy * scale - along;
  if (centered) dx = dx - average(dy, dbias);
  return {Convert(dx * inv_std, in[1].dtype()), Like(in[2], dscale),
          Like(in[2], dbias)};
}

std::vector<Op> NormOps() {
  std::vector<Op> ops;
  for (const Norm norm : {Norm::kLayer, Norm::kRms, Norm::kAdaptiveLayer,
                          Norm::kInstance, Norm::kBatch}) {
    ops.insert(ops.end(), {NormOp{norm}, NormBackwardOp{norm}});
  }
  ops.insert(ops.end(), {GroupNormOp{}, GroupNormBackwardOp{}});
  return ops;
}

Normalized Normalize(Norm norm, Value x, Value scale, Value bias,
                     const NormOptions& options) {
  if (norm == Norm::kBatch)
    return BatchNorm(x, scale, bias, {.epsilon = options.epsilon});
  const auto results = Apply(NormOp{norm}, {x, scale, bias, options.epsilon});
  return {results[0], norm == Norm::kRms ? Value() : results[1],
          results.back()};
}

Normalized BatchNorm(Value x, Value scale, Value bias,
                     const BatchNormOptions& options) {
  std::vector<Value> results =
      Apply(NormOp{Norm::kBatch},
            {x, scale, bias, options.running_mean, options.running_variance,
             options.momentum, options.epsilon});
  results.resize(5);
  return {results[0], results[1], results[2], results[3], results[4]};
}

NormGradients NormBackward(Norm norm, Value dy, Value x, Value scale,
                           const Normalized& forward) {
  std::vector<Operand> operands = {dy, x, scale};
  if (norm != Norm::kRms) operands.emplace_back(forward.mean);
  operands.emplace_back(forward.inv_std);
  const auto results = Apply(NormBackwardOp{norm}, std::move(operands));
  return {results[0], results[1], results[2]};
}

}  // namespace sednn
