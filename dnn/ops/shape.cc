#include "dnn/ops/shape.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {

const OpInfo& BroadcastOp::Info() {
  static const OpInfo info = {"broadcast",
                              OpKind::kView,
                              {{"x"}},
                              "Repeats x to `dims`, as NumPy does."};
  return info;
}

absl::StatusOr<Types> BroadcastOp::Infer(const OperandTypes& in) {
  ASSIGN_OR_RETURN(const Dims both, BroadcastDims(in[0].dims, dims));
  if (both != dims) {
    return Invalid("%v is larger than dims %s", in[0], ToString(dims));
  }
  return Types{{in[0].dtype, dims}};
}

const OpInfo& ReshapeOp::Info() {
  static const OpInfo info = {"reshape",
                              OpKind::kView,
                              {{"x"}},
                              "Keeps the row-major order of the elements. One "
                              "size may be -1: what is left."};
  return info;
}

absl::StatusOr<Types> ReshapeOp::Infer(const OperandTypes& in) {
  TensorType result{in[0].dtype, dims};
  const auto open = std::ranges::find(result.dims, -1);
  if (open != result.dims.end()) {
    if (std::ranges::count(dims, -1) + std::ranges::count(dims, 0) > 1) {
      return Invalid("in dims %s, the size of -1 could be anything",
                     ToString(dims));
    }
    *open = 1;
  }
  RETURN_IF_ERROR(result.Validate());
  if (open != result.dims.end()) *open = in[0].elements() / result.elements();
  if (result.elements() != in[0].elements()) {
    return Invalid("dims %s do not hold the %d elements of %v", ToString(dims),
                   in[0].elements(), in[0]);
  }
  dims = result.dims;
  return Types{result};
}

const OpInfo& TransposeOp::Info() {
  static const OpInfo info = {"transpose",
                              OpKind::kView,
                              {{"x"}},
                              "Axis i of y is axis `order[i]` of x."};
  return info;
}

absl::StatusOr<Types> TransposeOp::Infer(const OperandTypes& in) {
  for (int64_t& axis : order) RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  if (!std::ranges::is_permutation(order, RowMajorOrder(in[0].rank()))) {
    return Invalid("order %s must list each axis of %v once", ToString(order),
                   in[0]);
  }
  return Types{{in[0].dtype, Permute(in[0].dims, order)}};
}

const OpInfo& SliceOp::Info() {
  static const OpInfo info = {
      "slice",
      OpKind::kView,
      {{"x"}},
      "On each axis, every `step`th element of [start, end)."};
  return info;
}

absl::StatusOr<Types> SliceOp::Infer(const OperandTypes& in) {
  TensorType result = in[0];
  if (end.empty()) end = result.dims;
  RETURN_IF_ERROR(ExpandList("start", start, result.rank(), 0, 0));
  RETURN_IF_ERROR(ExpandList("end", end, result.rank(), 0, 0));
  RETURN_IF_ERROR(ExpandList("step", step, result.rank(), 1, 1));
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (start[axis] > end[axis] || end[axis] > result.dims[axis]) {
      return Invalid("[%d, %d) does not lie within axis %d of %v", start[axis],
                     end[axis], axis, in[0]);
    }
    const int64_t size = CeilDiv(end[axis] - start[axis], step[axis]);
    if (size <= 1) step[axis] = 1;
    end[axis] = start[axis] + (size - 1) * step[axis] + 1;
    result.dims[axis] = size;
  }
  return Types{result};
}

const OpInfo& ConcatenateOp::Info() {
  static const OpInfo info = {"concatenate",
                              OpKind::kIndexing,
                              {{"parts", OperandSpec::kVariadic}},
                              "Joins tensors that differ only along `axis`."};
  return info;
}

absl::StatusOr<Types> ConcatenateOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  TensorType result = in[0];
  for (const TensorType& part : absl::MakeConstSpan(in).subspan(1)) {
    RETURN_IF_ERROR(CheckSameDType(in[0], part));
    Dims others = part.dims;
    if (part.rank() == result.rank()) others[axis] = result.dims[axis];
    if (others != result.dims) {
      return Invalid("%v and %v may differ only on axis %d", in[0], part, axis);
    }
    result.dims[axis] += part.dims[axis];
    RETURN_IF_ERROR(result.Validate());
  }
  return Types{result};
}

const OpInfo& PadOp::Info() {
  static const OpInfo info = {
      "pad",
      OpKind::kIndexing,
      {{"x"}},
      "Surrounds x with `value`, by these counts on each axis."};
  return info;
}

absl::StatusOr<Types> PadOp::Infer(const OperandTypes& in) {
  TensorType result = in[0];
  RETURN_IF_ERROR(ExpandList("before", before, result.rank(), 0, 0));
  RETURN_IF_ERROR(ExpandList("after", after, result.rank(), 0, 0));
  ConstantOp fill{value, result.dtype};
  RETURN_IF_ERROR(fill.Infer({}).status());
  value = fill.value;
  for (int axis = 0; axis < result.rank(); ++axis) {
    result.dims[axis] += before[axis] + after[axis];
  }
  return Types{result};
}

const OpInfo& GatherOp::Info() {
  static const OpInfo info = {
      "gather",
      OpKind::kIndexing,
      {{"x"}, {"indices", OperandSpec::kControl}},
      "Replaces `axis` of x by the axes of `indices`, as NumPy's `take`. An "
      "index outside [0, size) reads 0."};
  return info;
}

absl::StatusOr<Types> GatherOp::Infer(const OperandTypes& in) {
  const TensorType& indices = in[1];
  RETURN_IF_ERROR(CheckInteger("indices", indices));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  TensorType result = in[0];
  result.dims.insert(result.dims.erase(result.dims.begin() + axis),
                     indices.dims.begin(), indices.dims.end());
  return Types{result};
}

std::optional<Range> GatherOp::ValidRange(int operand,
                                          const OperandTypes& in) const {
  if (operand != 1) return std::nullopt;
  return Range{0, static_cast<double>(in[0].dims[axis] - 1)};
}

const OpInfo& LookupOp::Info() {
  static const OpInfo info = {
      "lookup",
      OpKind::kShorthand,
      {{"x_and_indices", OperandSpec::kVariadic}},
      "`lookup(x, i, j)` is x[i, j], with an index for each axis. The indices "
      "broadcast together, and floats are rounded down. Outside x it reads 0. "
      "A scalar x is the same at any indices."};
  return info;
}

absl::StatusOr<Types> LookupOp::Infer(const OperandTypes& in) {
  const int count = static_cast<int>(in.size()) - 1;
  if (count == 0 || (in[0].rank() != count && in[0].rank() != 0))
    return Invalid("needs an index for each axis of %v, got %d", in[0], count);
  TensorType result = {in[0].dtype};
  for (const TensorType& index : absl::MakeSpan(in).subspan(1)) {
    if (!IsInteger(index.dtype)) RETURN_IF_ERROR(CheckFloat("an index", index));
    ASSIGN_OR_RETURN(result.dims, BroadcastDims(result.dims, index.dims));
  }
  return Types{result};
}

std::vector<Value> LookupOp::Decompose(const std::vector<Value>& in) const {
  const Dims& dims = in[0].dims();
  const absl::Span<const Value> indices = absl::MakeSpan(in).subspan(1);
  if (!dims.empty())
    return {Gather(Reshape(in[0], {Product(dims)}), FlatIndex(dims, indices))};
  return {Broadcast(in[0], FlatIndex(Dims(indices.size(), 1), indices).dims())};
}

Value Lookup(Value x, const std::vector<Value>& indices) {
  std::vector<Operand> operands = {x};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return Apply(LookupOp{}, std::move(operands))[0];
}

Value FlatIndex(const Dims& dims, absl::Span<const Value> indices) {
  Value position;
  Value inside;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto size = static_cast<double>(dims[axis]);
    const Value given = indices[axis];
    const Value index = Convert(
        IsFloat(given.dtype()) ? Pointwise("floor", {given}) : given, kI64);
    const Value within =
        Pointwise("logical_and", {Pointwise("cmp_ge", {index, 0.0}),
                                  Pointwise("cmp_lt", {index, size})});
    position = axis == 0 ? index : position * size + index;
    inside = axis == 0 ? within : Pointwise("logical_and", {inside, within});
  }
  return Select(inside, position, -1);
}

std::vector<Op> ShapeOps() {
  return {BroadcastOp{},   ReshapeOp{}, TransposeOp{}, SliceOp{},
          ConcatenateOp{}, PadOp{},     GatherOp{},    LookupOp{}};
}

Value Broadcast(Value x, Dims dims) {
  return Apply(BroadcastOp{std::move(dims)}, {x})[0];
}

Value Reshape(Value x, Dims dims) {
  return Apply(ReshapeOp{std::move(dims)}, {x})[0];
}

Value Transpose(Value x, Dims order) {
  return Apply(TransposeOp{std::move(order)}, {x})[0];
}

Value Slice(Value x, SliceOp op) { return Apply(std::move(op), {x})[0]; }

Value Concatenate(const std::vector<Value>& parts, int64_t axis) {
  return Apply(ConcatenateOp{axis}, {parts.begin(), parts.end()})[0];
}

Value ConcatenateInGroups(absl::Span<const Value> parts, int64_t axis,
                          size_t most) {
  if (parts.size() == 1) return parts[0];
  size_t group = 1;
  while (group * most < parts.size()) group *= most;
  std::vector<Value> groups;
  for (size_t i = 0; i < parts.size(); i += group)
    groups.push_back(ConcatenateInGroups(parts.subspan(i, group), axis, most));
  return Concatenate(groups, axis);
}

Value Pad(Value x, PadOp op) { return Apply(std::move(op), {x})[0]; }

Value Gather(Value x, Value indices, int64_t axis) {
  return Apply(GatherOp{axis}, {x, indices})[0];
}

}  // namespace sednn
