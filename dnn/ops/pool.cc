#include "dnn/ops/pool.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {

std::vector<Field> Pooling::SharedFields() {
  std::vector<Field> fields = {{"window", &window, Field::kRequired},
                               {"stride", &stride, "window"},
                               {"padding", &padding, "0"},
                               {"padding_after", &padding_after, "padding"}};
  if (average) fields.push_back({"include_padding", &include_padding});
  return fields;
}

absl::StatusOr<TensorType> Pooling::Resolve(const TensorType& x) {
  RETURN_IF_ERROR(CheckFloat("x", x));
  RETURN_IF_ERROR(CheckImage("x", x));
  if (include_padding && !average) {
    return Invalid("include_padding is for averages; use pad");
  }
  const int axes = x.rank() - 2;
  RETURN_IF_ERROR(ExpandList("window", window, axes, 0, 1));
  RETURN_IF_ERROR(WithContext("window", TensorType{kI8, window}.Validate()));
  if (stride.empty()) stride = window;
  RETURN_IF_ERROR(ExpandList("stride", stride, axes, 1, 1));
  RETURN_IF_ERROR(ExpandPadding(padding, padding_after, axes));
  for (int i = 0; i < axes; ++i) {
    if (padding[i] >= window[i] || padding_after[i] >= window[i]) {
      return Invalid(
          "a window could hold nothing but padding: padding %s and %s must be "
          "less than window %s",
          ToString(padding), ToString(padding_after), ToString(window));
    }
  }
  return motion().Slide(x);
}

const OpInfo& PoolOp::Info() const {
  static const OpInfo max = {
      "max_pool",
      OpKind::kAnchor,
      {{"x"}},
      "Over 1 to 3 spatial axes. Padding is less than the window, and takes no "
      "part. An index is the row-major place in its window of the last NaN or "
      "else the first maximum: an i8 for windows of up to 128 places, then an "
      "i32, then an i64. Over an empty axis, a window that fits the padding "
      "gives -inf and index 0.",
      {"y", "indices"}};
  static const OpInfo mean = {
      "avg_pool",
      OpKind::kAnchor,
      {{"x"}},
      "Likewise. With `include_padding`, the padding counts as zeros; without, "
      "the mean of nothing is NaN."};
  return average ? mean : max;
}

absl::StatusOr<Types> PoolOp::Infer(const OperandTypes& in) {
  ASSIGN_OR_RETURN(const TensorType y, Resolve(in[0]));
  if (average) return Types{y};
  const int64_t last = Product(window) - 1;
  const DType index = last <= INT8_MAX ? kI8 : last <= INT32_MAX ? kI32 : kI64;
  return Types{y, {index, y.dims}};
}

const OpInfo& PoolBackwardOp::Info() const {
  static const OpInfo max = {"max_pool_backward",
                             OpKind::kAnchor,
                             {{"dy"}, {"indices", OperandSpec::kControl}},
                             "Adds each dy to the element of x, whose dims are "
                             "`input`, that its index names.",
                             {"dx"}};
  static const OpInfo mean = {
      "avg_pool_backward",
      OpKind::kAnchor,
      {{"dy"}},
      "Spreads each dy over its window in x, whose dims are `input`.",
      {"dx"}};
  return average ? mean : max;
}

std::vector<Field> PoolBackwardOp::Fields() {
  std::vector<Field> fields = SharedFields();
  fields.insert(fields.begin(), {"input", &input, Field::kRequired});
  return fields;
}

absl::StatusOr<Types> PoolBackwardOp::Infer(const OperandTypes& in) {
  const TensorType x = {in[0].dtype, input};
  ASSIGN_OR_RETURN(const TensorType y, Resolve(x));
  RETURN_IF_ERROR(CheckDims("dy", in[0], y.dims));
  if (!average) {
    RETURN_IF_ERROR(CheckInteger("indices", in[1]));
    RETURN_IF_ERROR(CheckDims("indices", in[1], y.dims));
  }
  return Types{x};
}

std::optional<Range> PoolBackwardOp::ValidRange(int operand,
                                                const OperandTypes&) const {
  if (operand == 0) return std::nullopt;
  return Range{0, static_cast<double>(Product(window) - 1)};
}

std::vector<Op> PoolOps() {
  return {PoolOp{{{}, false}}, PoolOp{{{}, true}}, PoolBackwardOp{{{}, false}},
          PoolBackwardOp{{{}, true}}};
}

Value MaxPool(Value x, PoolOptions options) {
  return Apply(PoolOp{{std::move(options), /*average=*/false}}, {x})[0];
}

Value AvgPool(Value x, PoolOptions options) {
  return Apply(PoolOp{{std::move(options), /*average=*/true}}, {x})[0];
}

Value MaxPoolBackward(Value dy, Value indices, Dims input,
                      PoolOptions options) {
  return Apply(
      PoolBackwardOp{{std::move(options), /*average=*/false}, std::move(input)},
      {dy, indices})[0];
}

Value AvgPoolBackward(Value dy, Dims input, PoolOptions options) {
  return Apply(
      PoolBackwardOp{{std::move(options), /*average=*/true}, std::move(input)},
      {dy})[0];
}

}  // namespace sednn
