// Constants, and the instructions that only move elements.
#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// One op on the first operand.
Translation ByOp(Work work, const Instruction& instruction, Op op) {
  return {work,
          {instruction.operands[0]},
          [op = std::move(op)](GraphBuilder& builder, Translation::In in) {
            return builder.AddNode(op, in)[0];
          }};
}

}  // namespace

Translated TranslateConstant(const Instruction& constant) {
  const std::optional<Number> number = NumberIn(constant);
  if (!number) return Leave("it is an array, which a call takes as an operand");
  return Translation{Work::kPointwise,
                     {},
                     [number = *number, dtype = constant.type.dtype](
                         GraphBuilder& builder, Translation::In) {
                       return Constant(builder, number, dtype);
                     }};
}

Translated TranslateIota(const Instruction& iota) {
  const Dims axes = ToDims(iota.proto->dimensions());
  if (axes.size() != 1 || axes[0] < 0 || axes[0] >= iota.type.rank())
    return Invalid("it needs one axis");
  IotaOp op = {Dims(iota.type.rank(), 1), axes[0]};
  op.dims[op.axis] = iota.dims()[op.axis];
  const DType dtype = iota.type.dtype;
  if (!IsFloat(dtype) && BitWidth(dtype) == 8 && op.dims[op.axis] > INT8_MAX)
    return Leave("XLA's integers wrap where sednn's saturate");
  return Translation{Work::kPointwise,
                     {},
                     [op, dtype](GraphBuilder& builder, Translation::In) {
                       return Convert(Iota(builder, op), dtype);
                     }};
}

Translated TranslateBroadcast(const Instruction& broadcast) {
  const Dims axes = ToDims(broadcast.proto->dimensions());
  const int rank = broadcast.type.rank();
  const auto is_outside = [&](int64_t axis) {
    return axis < 0 || axis >= rank;
  };
  if (axes.size() != broadcast.operands[0]->dims().size() ||
      std::ranges::any_of(axes, is_outside)) {
    return Invalid("its axes do not suit its operand");
  }
  Dims order = RowMajorOrder(static_cast<int>(axes.size()));
  std::ranges::sort(order, {}, [&](int64_t i) { return axes[i]; });
  return Translation{.work = Work::kPointwise,
                     .operands = broadcast.operands,
                     .emit =
                         [=](GraphBuilder&, Translation::In in) {
                           if (in[0].dims().empty()) return in[0];
                           Dims dims(rank, 1);
                           for (size_t i = 0; i < axes.size(); ++i)
                             dims[axes[i]] = in[0].dims()[i];
                           return Reshape(Transpose(in[0], order), dims);
                         },
                     .broadcasts = true};
}

Translated TranslateReshape(const Instruction& reshape) {
  return ByOp(Work::kView, reshape, ReshapeOp{reshape.dims()});
}

Translated TranslateTranspose(const Instruction& transpose) {
  return ByOp(Work::kView, transpose,
              TransposeOp{ToDims(transpose.proto->dimensions())});
}

Translated TranslateSlice(const Instruction& slice) {
  SliceOp op;
  for (const InstructionProto::Slice& axis : slice.proto->slice_dimensions()) {
    op.start.push_back(axis.start());
    op.end.push_back(axis.limit());
    op.step.push_back(axis.stride());
  }
  return ByOp(Work::kPointwise, slice, op);
}

Translated TranslatePad(const Instruction& pad) {
  const std::optional<Number> value = NumberIn(*pad.operands[1]);
  if (!value) return Leave("its value is not a constant");
  PadOp op = {.value = *value};
  for (const auto& axis : pad.proto->padding_config().dimensions()) {
    if (axis.interior_padding() != 0 ||
        std::min(axis.edge_padding_low(), axis.edge_padding_high()) < 0) {
      return Leave("it spreads or crops its operand");
    }
    op.before.push_back(axis.edge_padding_low());
    op.after.push_back(axis.edge_padding_high());
  }
  return ByOp(Work::kCopy, pad, op);
}

Translated TranslateConcatenate(const Instruction& concatenate) {
  const Dims axes = ToDims(concatenate.proto->dimensions());
  if (axes.size() != 1 || concatenate.operands.empty())
    return Invalid("it needs operands and one axis");
  return Translation{Work::kCopy, concatenate.operands,
                     [axis = axes[0]](GraphBuilder&, Translation::In in) {
                       return Concatenate(in, axis);
                     }};
}

}  // namespace sednn::hlo
