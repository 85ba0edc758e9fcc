#include "dnn/ops/norm/parts.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::norm_parts {

absl::Status CheckAll(const OpInfo& info, const OperandTypes& in, size_t first,
                      size_t end, const Dims& dims) {
  for (size_t slot = first; slot < end; ++slot) {
    if (!in.has(slot)) continue;
    RETURN_IF_ERROR(CheckFloat(info.operands[slot].name, in[slot]));
    RETURN_IF_ERROR(CheckDims(info.operands[slot].name, in[slot], dims));
  }
  return absl::OkStatus();
}

absl::Status AddRunningTypes(const OperandTypes& in, size_t slot,
                             Types& results) {
  if (in.has(slot) != in.has(slot + 1)) {
    return Invalid("running_mean and running_variance come together");
  }
  if (in.has(slot)) results.insert(results.end(), {in[slot], in[slot + 1]});
  return absl::OkStatus();
}

void AddRunningValues(absl::Span<const Value> in, Value mean, Value variance,
                      int64_t count, std::vector<Value>& results) {
  if (!in[0]) return;
  const Value momentum = Convert(in[2], mean.dtype());
  const auto blend = [&](Value running, Value now) {
    if (count == 0) return running;
    // A momentum of 1 must forget even a NaN.
    const Value kept =
        Select(Pointwise("cmp_eq", {momentum, 1.0}), 0.0,
               (1 - momentum) * Beside(now, running, now.dims()));
    return Like(running, kept + momentum * now);
  };
  const auto n = static_cast<double>(count);
  results.push_back(blend(in[0], mean));
  results.push_back(blend(in[1], variance * (n / std::max(n - 1, 1.0))));
}

Dims PerChannel(const Dims& x) {
  Dims dims(x.size(), 1);
  dims[1] = x[1];
  return dims;
}

absl::StatusOr<TensorType> StatisticOf(const TensorType& x) {
  RETURN_IF_ERROR(CheckFloat("x", x));
  if (x.rank() < 2) return Invalid("x must be [N, C, ...], got %v", x);
  return TensorType{AccumulatorType(x.dtype), {x.dims[1]}};
}

Value SumTo(Value x, const Dims& dims) {
  ReduceOptions options = {.keep_dims = true};
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 1) options.axes.push_back(axis);
  }
  return options.axes.empty() ? x : ReduceSum(x, options);
}

Value Beside(Value x, Value value, const Dims& dims) {
  return Convert(Reshape(value, dims), AccumulatorType(x.dtype()));
}

Value Like(Value model, Value value) {
  return Convert(Reshape(value, model.dims()), model.dtype());
}

}  // namespace sednn::norm_parts
