#include "dnn/ops/reduce.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

std::vector<ReduceMode> MakeModes() {
  const auto named = [](std::string_view name, std::string_view doc,
                        std::optional<Range> range = {}) {
    return OpInfo{
        name, OpKind::kReduction, {{"x", OperandSpec::kData, range}}, doc};
  };
  constexpr Range kNearOne = {0.9, 1.1};
  const Formula same = SEDNN_REAL(a);
  const Formula magnitude = SEDNN_REAL(fabs(a));
  const Formula sum = SEDNN_REAL(a + b);
  const Formula product = SEDNN_REAL(a * b);
  const Formula max = SEDNN_REAL(a > b || a != a ? a : b);
  const Formula min = SEDNN_REAL(a < b || a != a ? a : b);
  const auto integers = [](int64_t identity, std::string_view combine) {
    const Formula unchanged = SEDNN_INTEGER(a);
    return Reducer{identity, unchanged, FindPointwiseMode(combine)->integer,
                   unchanged};
  };
  Reducer nonzero = integers(1, "mul");
  nonzero.map = SEDNN_INTEGER(a == 0 ? 1 : a);
  return {
      {named("reduce_sum", "Of nothing, 0."),
       ReduceMode::kSum,
       {0, same, sum, same},
       integers(0, "add")},
      {named("reduce_mean", "Only of floats. Of nothing, NaN."),
       ReduceMode::kSum,
       {0, same, sum, SEDNN_REAL(a / b)}},
      {named("reduce_max", "Of nothing, -inf or the type's least integer."),
       ReduceMode::kMax,
       {-INFINITY, same, max, same},
       integers(INT64_MIN, "max")},
      {named("reduce_min", "Of nothing, inf or the type's greatest integer."),
       ReduceMode::kMin,
       {INFINITY, same, min, same},
       integers(INT64_MAX, "min")},
      {named("reduce_amax", "Only of floats. The largest magnitude."),
       ReduceMode::kMax,
       {0, magnitude, max, same}},
      {named("reduce_norm1", "Only of floats. The sum of magnitudes."),
       ReduceMode::kSum,
       {0, magnitude, sum, same}},
      {named("reduce_norm2", "Only of floats. The root of the sum of squares."),
       ReduceMode::kSum,
       {0, SEDNN_REAL(a * a), sum, SEDNN_REAL(sqrt(a))}},
      {named("reduce_prod", "The product; of nothing, 1.", kNearOne),
       ReduceMode::kProduct,
       {1, same, product, same},
       integers(1, "mul")},
      {named("reduce_prod_nonzero", "The product of all but the zeros.",
             kNearOne),
       ReduceMode::kProduct,
       {1, SEDNN_REAL(a == 0 ? 1 : a), product, same},
       nonzero},
  };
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
  if (!IsInteger(x.dtype) || !mode->integer.map.defined())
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
  static const OpInfo info = {
      "softmax",
      OpKind::kRowwise,
      {{"x"}},
      "exp(x) over its sum along `axis`. A row of -inf gives zeros."};
  return info;
}

absl::StatusOr<Types> SoftmaxOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckFloat("x", in[0]));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  return Types{in[0]};
}

std::vector<Value> SoftmaxOp::Decompose(const std::vector<Value>& in) const {
  const DType dtype = in[0].dtype();
  const Value wide = Convert(in[0], AccumulatorType(dtype));
  return {Convert(ExpandSoftmax(wide, axis).probabilities, dtype)};
}

const OpInfo& SoftmaxBackwardOp::Info() {
  static const OpInfo info = {"softmax_backward",
                              OpKind::kRowwise,
                              {{"dy"}, {"y"}},
                              "y (dy - Σ dy y), from the softmax's result y.",
                              {"dx"}};
  return info;
}

absl::StatusOr<Types> SoftmaxBackwardOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckFloat("dy", in[0]));
  RETURN_IF_ERROR(CheckSameDType(in[0], in[1]));
  RETURN_IF_ERROR(CheckDims("y", in[1], in[0].dims));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  return Types{in[0]};
}

std::vector<Value> SoftmaxBackwardOp::Decompose(
    const std::vector<Value>& in) const {
  const Value dy = Widen(in[0]);
  const Value y = Widen(in[1]);
  const Value shift = ReduceSum(dy * y, {.axes = {axis}, .keep_dims = true});
  return {Convert(y * (dy - shift), in[0].dtype())};
}

std::vector<Op> ReduceOps() {
  std::vector<Op> ops;
  for (const auto& mode : ReduceModes()) ops.emplace_back(ReduceOp{&mode});
  ops.insert(ops.end(), {SoftmaxOp{}, SoftmaxBackwardOp{}});
  return ops;
}

Value Reduce(std::string_view mode, Value x, ReduceOptions options) {
  for (const ReduceMode& known : ReduceModes()) {
    if (known.info.name != mode) continue;
    return Apply(ReduceOp{&known, std::move(options.axes), options.keep_dims},
                 {x})[0];
  }
  if (x) x.builder()->Fail(Invalid("unknown reduction \"%s\"", mode));
  return x;
}

SoftmaxParts ExpandSoftmax(Value x, int64_t axis) {
  const ReduceOptions rows = {.axes = {axis}, .keep_dims = true};
  const Value max = ReduceMax(x, rows);
  // Without these two choices a row of -inf would give inf - inf and 0 / 0.
  const Value empty = Pointwise("cmp_eq", {max, -INFINITY});
  const Value shift = Select(empty, 0.0, max);
  const Value powers = Exp(x - shift);
  const Value sum = ReduceSum(powers, rows);
  return {powers * (1 / Select(empty, 1.0, sum)), shift + Log(sum)};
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

Value SoftmaxBackward(Value dy, Value y, int64_t axis) {
  return Apply(SoftmaxBackwardOp{axis}, {dy, y})[0];
}

}  // namespace sednn
