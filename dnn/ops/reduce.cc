#include "dnn/ops/reduce.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

std::vector<ReduceMode> MakeModes() {
  const auto named = [](std::string_view name) {
    return OpInfo{name, OpKind::kReduction, {{"x"}}};
  };
  const Formula same = SEDNN_REAL(a);
  const Formula sum = SEDNN_REAL(a + b);
  const Formula max = SEDNN_REAL(a > b || a != a ? a : b);
  const Formula min = SEDNN_REAL(a < b || a != a ? a : b);
  return {
      {named("reduce_sum"), 0, same, sum, same},
      {named("reduce_mean"), 0, same, sum, SEDNN_REAL(a / b)},
      {named("reduce_max"), -INFINITY, same, max, same},
      {named("reduce_min"), INFINITY, same, min, same},
      {named("reduce_amax"), 0, SEDNN_REAL(fabs(a)), max, same},
  };
}

Value Reduce(std::string_view name, Value x, ReduceOptions options) {
  const auto mode = std::ranges::find(
      ReduceModes(), name, [](const ReduceMode& m) { return m.info.name; });
  return Apply(ReduceOp{&*mode, std::move(options.axes), options.keep_dims},
               {x})[0];
}

}  // namespace

absl::Span<const ReduceMode> ReduceModes() {
  static const auto* const modes = new std::vector(MakeModes());
  return *modes;
}

bool ReduceOp::Reduces(int64_t axis) const {
  return std::ranges::binary_search(axes, axis);
}

absl::StatusOr<Types> ReduceOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  RETURN_IF_ERROR(CheckFloat("x", x));
  for (int64_t& axis : axes) RETURN_IF_ERROR(NormalizeAxis(axis, x));
  std::ranges::sort(axes);
  if (axes.empty() || std::ranges::adjacent_find(axes) != axes.end()) {
    return Invalid("axes must list one or more axes, each once, got %s",
                   ToString(axes));
  }
  TensorType result{x.dtype};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!Reduces(axis)) {
      result.dims.push_back(x.dims[axis]);
    } else if (keep_dims) {
      result.dims.push_back(1);
    }
  }
  return Types{result};
}

const OpInfo& SoftmaxOp::Info() {
  static const OpInfo info = {"softmax", OpKind::kRowwise, {{"x"}}};
  return info;
}

absl::StatusOr<Types> SoftmaxOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckFloat("x", in[0]));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  return in;
}

std::vector<Value> SoftmaxOp::Decompose(const std::vector<Value>& in) const {
  const DType dtype = in[0].dtype();
  const Value wide = Convert(in[0], AccumulatorType(dtype));
  return {Convert(ExpandSoftmax(wide, axis).probabilities, dtype)};
}

SoftmaxParts ExpandSoftmax(Value x, int64_t axis) {
  const ReduceOptions rows = {.axes = {axis}, .keep_dims = true};
  const Value max = ReduceMax(x, rows);
  // Without these two choices a row of -inf would give inf - inf and 0 / 0.
  const Value empty = Pointwise("cmp_eq", {max, -INFINITY});
  const Value shift = Select(empty, 0.0, max);
  const Value powers = Exp(x - shift);
  const Value sum = ReduceSum(powers, rows);
  return {powers / Select(empty, 1.0, sum), shift + Log(sum)};
}

Value ReduceSum(Value x, ReduceOptions options) {
  return Reduce("reduce_sum", x, std::move(options));
}
Value ReduceMean(Value x, ReduceOptions options) {
  return Reduce("reduce_mean", x, std::move(options));
}
Value ReduceMax(Value x, ReduceOptions options) {
  return Reduce("reduce_max", x, std::move(options));
}
Value ReduceMin(Value x, ReduceOptions options) {
  return Reduce("reduce_min", x, std::move(options));
}
Value ReduceAmax(Value x, ReduceOptions options) {
  return Reduce("reduce_amax", x, std::move(options));
}
Value Softmax(Value x, int64_t axis) { return Apply(SoftmaxOp{axis}, {x})[0]; }

}  // namespace sednn
