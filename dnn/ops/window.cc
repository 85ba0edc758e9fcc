#include "dnn/ops/window.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {
namespace {

absl::Status CheckImage(const TensorType& x) {
  RETURN_IF_ERROR(CheckFloat("x", x));
  if (x.rank() >= 3 && x.rank() <= 5) return absl::OkStatus();
  return Invalid(
      "x must be [N, C, spatial...] with 1 to 3 spatial axes, got %v", x);
}

absl::Status ExpandPadding(Dims& before, Dims& after, int axes) {
  RETURN_IF_ERROR(ExpandList("padding", before, axes, 0, 0));
  if (after.empty()) after = before;
  return ExpandList("padding_after", after, axes, 0, 0);
}

// The type of x after a window of `taps` has slid over it.
absl::StatusOr<TensorType> Slide(TensorType x, const Dims& taps,
                                 const ConvOp& motion) {
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t padded =
        x.dims[i + 2] + motion.padding[i] + motion.padding_after[i];
    if (taps[i] < 1 || padded < 1 ||
        taps[i] - 1 > (padded - 1) / motion.dilation[i]) {
      return Invalid(
          "a window of %d with dilation %d does not fit axis %d of x, whose "
          "size with padding is %d",
          taps[i], motion.dilation[i], i + 2, padded);
    }
    const int64_t reach = (taps[i] - 1) * motion.dilation[i] + 1;
    x.dims[i + 2] = (padded - reach) / motion.stride[i] + 1;
  }
  return x;
}

int64_t TermsPerOutput(const TensorType& w) {
  return Product(absl::MakeConstSpan(w.dims).subspan(1));
}

}  // namespace

const OpInfo& ConvOp::Info() {
  static const OpInfo info = {"conv", OpKind::kAnchor, {{"x"}, {"w"}}};
  return info;
}

absl::StatusOr<Types> ConvOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  const TensorType& w = in[1];
  RETURN_IF_ERROR(CheckImage(x));
  RETURN_IF_ERROR(CheckSameDType(x, w));
  if (w.rank() != x.rank()) {
    return Invalid("w must have the rank of x; x is %v and w is %v", x, w);
  }
  if (groups < 1 || x.dims[1] % groups != 0 || w.dims[0] % groups != 0) {
    return Invalid("groups=%d must divide x's %d channels and w's %d filters",
                   groups, x.dims[1], w.dims[0]);
  }
  if (w.dims[1] != x.dims[1] / groups) {
    return Invalid(
        "x has %d channels per group but w takes %d; x is %v and w is %v. "
        "Axes must be in the order [N, C, spatial...] and [K, C, spatial...]",
        x.dims[1] / groups, w.dims[1], x, w);
  }
  const int axes = x.rank() - 2;
  RETURN_IF_ERROR(ExpandList("stride", stride, axes, 1, 1));
  RETURN_IF_ERROR(ExpandList("dilation", dilation, axes, 1, 1));
  RETURN_IF_ERROR(ExpandPadding(padding, padding_after, axes));
  ASSIGN_OR_RETURN(TensorType y, Slide(x, Spatial(w.dims), *this));
  y.dims[1] = w.dims[0];
  return Types{y};
}

double ConvOp::Flops(const OperandTypes& in, const Types& out) const {
  return 2 * static_cast<double>(out[0].elements()) *
         static_cast<double>(TermsPerOutput(in[1]));
}

std::optional<Range> ConvOp::ValidRange(int operand,
                                        const OperandTypes& in) const {
  if (operand == 0) return std::nullopt;
  return WeightRange(TermsPerOutput(in[1]));
}

const OpInfo& PoolOp::Info() const {
  static const OpInfo max = {"max_pool", OpKind::kAnchor, {{"x"}}};
  static const OpInfo mean = {"avg_pool", OpKind::kAnchor, {{"x"}}};
  return average ? mean : max;
}

absl::StatusOr<Types> PoolOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  RETURN_IF_ERROR(CheckImage(x));
  const int axes = x.rank() - 2;
  RETURN_IF_ERROR(ExpandList("window", window, axes, 0, 1));
  if (stride.empty()) stride = window;
  RETURN_IF_ERROR(ExpandList("stride", stride, axes, 1, 1));
  RETURN_IF_ERROR(ExpandPadding(padding, padding_after, axes));
  for (int i = 0; i < axes; ++i) {
    if (padding[i] >= window[i] || padding_after[i] >= window[i] ||
        x.dims[i + 2] == 0) {
      return Invalid(
          "a window could hold nothing but padding: padding %s and %s must be "
          "less than window %s, over a non-empty image; x is %v",
          ToString(padding), ToString(padding_after), ToString(window), x);
    }
  }
  ASSIGN_OR_RETURN(
      const TensorType y,
      Slide(x, window, {stride, padding, padding_after, Dims(axes, 1)}));
  return Types{y};
}

Value Conv(Value x, Value w, ConvOp op) {
  return Apply(std::move(op), {x, w})[0];
}

Value MaxPool(Value x, PoolOptions options) {
  return Apply(PoolOp{std::move(options), /*average=*/false}, {x})[0];
}

Value AvgPool(Value x, PoolOptions options) {
  return Apply(PoolOp{std::move(options), /*average=*/true}, {x})[0];
}

}  // namespace sednn
