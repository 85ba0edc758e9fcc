#include "dnn/ops/conv.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {
namespace {

absl::Status CheckChannels(const TensorType& x, const TensorType& w,
                           int64_t groups) {
  RETURN_IF_ERROR(w.Validate());
  if (w.rank() != x.rank()) {
    return Invalid("w must have the rank of x; x is %v and w is %v", x, w);
  }
  if (groups < 1 || x.dims[1] % groups != 0 || w.dims[0] % groups != 0) {
    return Invalid("groups=%d must divide x's %d channels and w's %d filters",
                   groups, x.dims[1], w.dims[0]);
  }
  if (w.dims[1] == x.dims[1] / groups) return absl::OkStatus();
  return Invalid(
      "x has %d channels per group but w takes %d; x is %v and w is %v. "
      "Axes must be in the order [N, C, spatial...] and [K, C, spatial...]",
      x.dims[1] / groups, w.dims[1], x, w);
}

}  // namespace

const OpInfo& ConvOp::Info() const {
  static const OpInfo infos[] = {
      {"conv",
       OpKind::kAnchor,
       {{"x"}, {"w"}},
       "Cross-correlates x [N, C, spatial...] with w [K, C / groups, "
       "spatial...], giving [N, K, spatial...], over 1 to 3 axes. `flip` "
       "reverses the filter, for a true convolution. Types are as for "
       "`matmul`."},
      {"conv_dgrad",
       OpKind::kAnchor,
       {{"dy"}, {"w"}},
       "The gradient of `conv` in x, whose dims are `input`.",
       {"dx"}},
      {"conv_wgrad",
       OpKind::kAnchor,
       {{"x"}, {"dy"}},
       "The gradient of `conv` in w, whose dims are `filter`.",
       {"dw"}}};
  return infos[pass];
}

std::vector<Field> ConvOp::Fields() {
  std::vector<Field> fields = {{"stride", &stride, "1"},
                               {"padding", &padding, "0"},
                               {"padding_after", &padding_after, "padding"},
                               {"dilation", &dilation, "1"},
                               {"groups", &groups},
                               {"flip", &flip},
                               {"type", &type, "auto"}};
  if (pass != kForward) {
    fields.insert(fields.begin(), {pass == kDgrad ? "input" : "filter", &dims,
                                   Field::kRequired});
  }
  return fields;
}

absl::StatusOr<Types> ConvOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(ResolveProductType(in[0], in[1], type));
  TensorType result = {type.value_or(kF32), dims};
  const auto [x, w, dy] = Roles(in[0], in[1], result);
  RETURN_IF_ERROR(CheckImage("x", x));
  RETURN_IF_ERROR(CheckChannels(x, w, groups));
  const int axes = x.rank() - 2;
  RETURN_IF_ERROR(ExpandList("stride", stride, axes, 1, 1));
  RETURN_IF_ERROR(ExpandList("dilation", dilation, axes, 1, 1));
  RETURN_IF_ERROR(ExpandPadding(padding, padding_after, axes));
  ASSIGN_OR_RETURN(TensorType y, window(w.dims).Slide(x));
  y.dims[1] = w.dims[0];
  if (pass == kForward) {
    result.dims = y.dims;
  } else {
    RETURN_IF_ERROR(CheckDims("dy", dy, y.dims));
  }
  return Types{result};
}

double ConvOp::Flops(const OperandTypes& in, const Types& out) const {
  const auto [x, w, y] = Roles(in[0], in[1], out[0]);
  return 2 * static_cast<double>(y.elements()) *
         static_cast<double>(ProductWithout(w.dims, 0));
}

std::optional<Range> ConvOp::ValidRange(int operand,
                                        const OperandTypes& in) const {
  if (operand == 0) return std::nullopt;
  return WeightRange(in[1].dtype,
                     ProductWithout(in[1].dims, pass == kWgrad ? 1 : 0));
}

std::vector<Op> ConvOps() {
  return {ConvOp{}, ConvOp{{}, ConvOp::kDgrad}, ConvOp{{}, ConvOp::kWgrad}};
}

Value Conv(Value x, Value w, ConvOptions options) {
  return Apply(ConvOp{std::move(options)}, {x, w})[0];
}

Value ConvDgrad(Value dy, Value w, Dims input, ConvOptions options) {
  return Apply(ConvOp{std::move(options), ConvOp::kDgrad, std::move(input)},
               {dy, w})[0];
}

Value ConvWgrad(Value x, Value dy, Dims filter, ConvOptions options) {
  return Apply(ConvOp{std::move(options), ConvOp::kWgrad, std::move(filter)},
               {x, dy})[0];
}

}  // namespace sednn
