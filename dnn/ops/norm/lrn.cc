#include "dnn/ops/norm/lrn.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/pool.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

// The sum over the channels within `radius`: a pooling, with them as its space.
Value SumOfNeighbours(Value x, int64_t radius) {
  const Dims& dims = x.dims();
  if (dims.empty()) return x;  // The builder has failed.
  radius = std::min(radius, dims[1]);
  const int64_t window = 2 * radius + 1;
  const Value image = Reshape(x, {dims[0], 1, dims[1], Product(Spatial(dims))});
  const Value mean = AvgPool(image, {.window = {window, 1},
                                     .stride = {1},
                                     .padding = {radius, 0},
                                     .include_padding = true});
  return Reshape(mean, dims) * static_cast<double>(window);
}

}  // namespace

const OpInfo& LrnOp::Info() const {
  static const OpInfo forward = {
      "lrn",
      OpKind::kShorthand,
      {{"x"}},
      "x (bias + alpha Σ x²) to the -beta, summed over the channels within "
      "`radius`. x is [N, C, ...]."};
  static const OpInfo gradient = {"lrn_backward",
                                  OpKind::kShorthand,
                                  {{"dy"}, {"x"}},
                                  "Its gradient.",
                                  {"dx"}};
  return backward ? gradient : forward;
}

absl::StatusOr<Types> LrnOp::Infer(const OperandTypes& in) {
  const TensorType& x = in.back();
  RETURN_IF_ERROR(CheckFloat("x", x));
  RETURN_IF_ERROR(CheckSameDType(in[0], x));
  RETURN_IF_ERROR(CheckDims("dy", in[0], x.dims));
  if (x.rank() < 2) return Invalid("x must be [N, C, ...], got %v", x);
  if (radius < 0) return Invalid("radius must not be negative, got %d", radius);
  return Types{x};
}

std::vector<Value> LrnOp::Decompose(const std::vector<Value>& in) const {
  if (in[0].type().elements() == 0) return {in[0]};
  const Value x = Widen(in.back());
  const Value base = SumOfNeighbours(x * x, radius) * alpha + bias;
  const Value power = Pointwise("pow", {base, -beta});
  Value result = Widen(in[0]) * power;
  if (backward) {
    result = result - SumOfNeighbours(result * x / base, radius) * x *
                          (2 * alpha * beta);
  }
  return {Convert(result, in[0].dtype())};
}

std::vector<Op> LrnOps() { return {LrnOp{}, LrnOp{.backward = true}}; }

}  // namespace sednn
