#include "dnn/ops/order.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "support/status.h"

namespace sednn {

const OpInfo& SortOp::Info() const {
  static const OpInfo whole = {
      "sort",
      OpKind::kAnchor,
      {{"x"}},
      "The elements in order, and where each was in x. Equal ones keep their "
      "order. The axis has fewer than 2^31 elements.",
      {"y", "indices"}};
  static const OpInfo start = {"top_k",
                               OpKind::kAnchor,
                               {{"x"}},
                               "The first `k` of that `sort`.",
                               {"y", "indices"}};
  return is_top_k ? start : whole;
}

std::vector<Field> SortOp::Fields() {
  std::vector<Field> fields = {{"axis", &axis}, {"descending", &descending}};
  if (is_top_k) fields.insert(fields.begin(), {"k", &k, Field::kRequired});
  return fields;
}

absl::StatusOr<Types> SortOp::Infer(const OperandTypes& in) {
  TensorType y = in[0];
  RETURN_IF_ERROR(CheckNumbers("x", y));
  RETURN_IF_ERROR(NormalizeAxis(axis, y));
  if (y.dims[axis] > INT32_MAX)
    return Invalid("axis %d of %v must be shorter than 2^31", axis, y);
  if (is_top_k) {
    if (k < 0 || k > y.dims[axis])
      return Invalid("k is %d, but axis %d of %v has %d elements", k, axis, y,
                     y.dims[axis]);
    y.dims[axis] = k;
  }
  return Types{y, {kI64, y.dims}};
}

const OpInfo& ArgExtremeOp::Info() const {
  static const OpInfo most = {
      "argmax",
      OpKind::kRowwise,
      {{"x"}},
      "The index of the first NaN, or else of the first maximum."};
  static const OpInfo least = {
      "argmin",
      OpKind::kRowwise,
      {{"x"}},
      "The index of the first NaN, or else of the first minimum."};
  return largest ? most : least;
}

absl::StatusOr<Types> ArgExtremeOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckNumbers("x", in[0]));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  if (in[0].dims[axis] == 0)
    return Invalid("axis %d of %v has no element to choose", axis, in[0]);
  Dims dims = in[0].dims;
  dims[axis] = 1;
  if (!keep_dims) dims.erase(dims.begin() + axis);
  return Types{{kI64, dims}};
}

std::vector<Value> ArgExtremeOp::Decompose(const std::vector<Value>& in) const {
  const Value x = in[0];
  const int64_t size = x.dims()[axis];
  const Value extreme = Reduce(largest ? "reduce_max" : "reduce_min", x,
                               {.axes = {axis}, .keep_dims = true});
  Value hit = Pointwise("cmp_eq", {x, extreme});
  if (IsFloat(x.dtype()))
    hit = Pointwise("logical_or", {hit, Pointwise("cmp_neq", {x, x})});
  Dims along(x.type().rank(), 1);
  along[axis] = size;
  const Value places = Iota(*x.builder(), {along, axis, kI64});
  return {ReduceMin(Select(hit, places, size - 1), {{axis}, keep_dims})};
}

std::vector<Op> OrderOps() {
  return {SortOp{}, SortOp{.is_top_k = true, .descending = true},
          ArgExtremeOp{}, ArgExtremeOp{.largest = false}};
}

Sorted Sort(Value x, int64_t axis, bool descending) {
  const auto results = Apply(SortOp{false, axis, descending}, {x});
  return {results[0], results[1]};
}

Sorted TopK(Value x, int64_t k, int64_t axis, bool descending) {
  const auto results = Apply(SortOp{true, axis, descending, k}, {x});
  return {results[0], results[1]};
}

Value Argmax(Value x, int64_t axis, bool keep_dims) {
  return Apply(ArgExtremeOp{true, axis, keep_dims}, {x})[0];
}

Value Argmin(Value x, int64_t axis, bool keep_dims) {
  return Apply(ArgExtremeOp{false, axis, keep_dims}, {x})[0];
}

}  // namespace sednn
