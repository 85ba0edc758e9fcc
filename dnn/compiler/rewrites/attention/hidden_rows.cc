#include "dnn/compiler/rewrites/attention/hidden_rows.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"

namespace sednn::spelled {
namespace {

// It leaves f32 room for a kernel's factors.
constexpr double kLargestPower = 120;

Value IsHuge(Value x) {
  return Pointwise("logical_and",
                   {Pointwise("cmp_le", {x, -HugeFor(x.dtype())}),
                    Pointwise("cmp_gt", {x, -INFINITY})});
}

}  // namespace

double HugeFor(DType dtype) { return dtype == kF64 ? 0x1p58 : 0x1p29; }

Value WithExactProducts(Value bias) {
  const Value x = Widen(bias);
  const Value power = Pointwise(
      "min", {Pointwise("ceil", {Log(-x) / std::numbers::ln2}), kLargestPower});
  return Convert(Select(IsHuge(x), -Pointwise("pow", {2.0, power}), x),
                 bias.dtype());
}

double WithExactProducts(double fill) {
  if (fill > -HugeFor(kF32) || fill == -INFINITY) return fill;
  return -std::exp2(std::min(std::ceil(std::log2(-fill)), kLargestPower));
}

Value RowShares(Value levels) {
  const ReduceOptions rows = {{-1}, /*keep_dims=*/true};
  const Value top = ReduceMax(levels, rows);
  const Value is_top = Pointwise("cmp_eq", {levels, top});
  const Value count = ReduceSum(Convert(is_top, levels.dtype()), rows);
  return RowShares(top, count);
}

Value RowShares(Value max, Value sum) {
  return Select(IsHuge(max), 1 / sum, 1.0);
}

}  // namespace sednn::spelled
