#include "dnn/ops/update.h"

#include <algorithm>

#include "dnn/ops/checks.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

OpInfo UpdateInfo(std::string_view name, const OperandSpec& where,
                  std::string_view doc) {
  return {name, OpKind::kUpdate, {{"x"}, where, {"updates"}},
          doc,  {"y"},           {{0, 0}}};
}

}  // namespace

const OpInfo& ScatterOp::Info() const {
  constexpr OperandSpec kIndices = {"indices", OperandSpec::kControl};
  static const OpInfo set =
      UpdateInfo("scatter", kIndices,
                 "Puts `updates` where `gather(x, indices, axis)` reads. Of "
                 "equal indices, the last wins.");
  static const OpInfo add = UpdateInfo(
      "scatter_add", kIndices,
      "Adds them there instead, and rounds once. On a GPU the order may vary "
      "unless the compilation is `deterministic`. Into zeros, this is the "
      "gradient of `gather`.");
  return adds ? add : set;
}

absl::StatusOr<Types> ScatterOp::Infer(const OperandTypes& in) {
  GatherOp gather = {axis};
  ASSIGN_OR_RETURN(const Types gathered, gather.Infer(in));
  axis = gather.axis;
  RETURN_IF_ERROR(CheckSameDType(in[0], in[2]));
  RETURN_IF_ERROR(CheckDims("updates", in[2], gathered[0].dims));
  if (adds && !IsInteger(in[0].dtype)) RETURN_IF_ERROR(CheckFloat("x", in[0]));
  return Types{in[0]};
}

std::optional<Range> ScatterOp::ValidRange(int operand,
                                           const OperandTypes& in) const {
  return GatherOp{axis}.ValidRange(operand, in);
}

const OpInfo& DynamicUpdateSliceOp::Info() {
  static const OpInfo info = UpdateInfo(
      "dynamic_update_slice", {"start", OperandSpec::kControl, Range{0, 1}},
      "Puts `updates`, of the rank of x, at `start`, which holds an integer "
      "per axis and is read on the device.");
  return info;
}

absl::StatusOr<Types> DynamicUpdateSliceOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  RETURN_IF_ERROR(CheckInteger("start", in[1]));
  RETURN_IF_ERROR(CheckDims("start", in[1], {x.rank()}));
  RETURN_IF_ERROR(CheckSameDType(x, in[2]));
  if (x.rank() == 0 ||
      !std::ranges::equal(in[2].dims, x.dims, std::less_equal())) {
    return Invalid("updates %v must fit within x %v, of rank 1 or more", in[2],
                   x);
  }
  return Types{x};
}

std::vector<Op> UpdateOps() {
  return {ScatterOp{}, ScatterOp{.adds = true}, DynamicUpdateSliceOp{}};
}

Value Scatter(Value x, Value indices, Value updates, int64_t axis) {
  return Apply(ScatterOp{.axis = axis}, {x, indices, updates})[0];
}

Value ScatterAdd(Value x, Value indices, Value updates, int64_t axis) {
  return Apply(ScatterOp{.adds = true, .axis = axis}, {x, indices, updates})[0];
}

Value DynamicUpdateSlice(Value x, Value start, Value updates) {
  return Apply(DynamicUpdateSliceOp{}, {x, start, updates})[0];
}

}  // namespace sednn
