#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// An operand as a batch of matrices.
struct Matrices {
  static absl::StatusOr<Matrices> Of(const Dims& dims, const Dims& batch,
                                     const Dims& summed, bool is_left) {
    Dims kept = RowMajorOrder(static_cast<int>(dims.size()));
    for (const int64_t axis : batch) std::erase(kept, axis);
    for (const int64_t axis : summed) std::erase(kept, axis);
    const Dims& rows = is_left ? kept : summed;
    const Dims& columns = is_left ? summed : kept;
    Dims order = batch;
    order.insert(order.end(), rows.begin(), rows.end());
    order.insert(order.end(), columns.begin(), columns.end());
    if (order.size() != dims.size() || !IsPermutation(order))
      return Invalid("its axes do not suit its operands");
    Matrices matrices = {order, Permute(dims, batch)};
    matrices.dims.push_back(Product(Permute(dims, rows)));
    matrices.dims.push_back(Product(Permute(dims, columns)));
    return matrices;
  }

  Value From(Value x, DType dtype) const {
    return Reshape(Transpose(Convert(x, dtype), order), dims);
  }

  Dims order;
  Dims dims;
};

}  // namespace

absl::StatusOr<Multiplication> Multiplication::Of(
    const Instruction& instruction) {
  using Config = InstructionProto::PrecisionConfig;
  const DType left = instruction.operands[0]->type.dtype;
  const DType right = instruction.operands[1]->type.dtype;
  const DType result = instruction.type.dtype;
  for (const DType dtype : {left, right, result}) {
    if (!IsFloat(dtype) || dtype == kF64)
      return Leave("it is not of f16, bf16 or f32");
  }
  const Config& config = instruction.proto->precision_config();
  Multiplication own = {left == right ? left : kF32};
  switch (config.algorithm()) {
    case Config::UNSET:
      own.bars_tf32 =
          own.operands == kF32 &&
          std::ranges::count(config.operand_precision(), Config::HIGHEST) > 0;
      break;
    case Config::F16_F16_F32:
      own.operands = kF16;
      break;
    case Config::BF16_BF16_F32:
      own.operands = kBF16;
      break;
    case Config::TF32_TF32_F32:
    case Config::F32_F32_F32:
      own.operands = kF32;
      own.bars_tf32 = config.algorithm() == Config::F32_F32_F32;
      break;
    default:
      return Leave("sednn lacks its algorithm");
  }
  own.result = result == own.operands ? result : kF32;
  return own;
}

Translated TranslateDot(const Instruction& dot) {
  const InstructionProto::DotAxes& axes = dot.proto->dot_dimension_numbers();
  ASSIGN_OR_RETURN(const Multiplication types, Multiplication::Of(dot));
  ASSIGN_OR_RETURN(
      const Matrices a,
      Matrices::Of(dot.operands[0]->dims(), ToDims(axes.lhs_batch_dimensions()),
                   ToDims(axes.lhs_contracting_dimensions()), true));
  ASSIGN_OR_RETURN(
      const Matrices b,
      Matrices::Of(dot.operands[1]->dims(), ToDims(axes.rhs_batch_dimensions()),
                   ToDims(axes.rhs_contracting_dimensions()), false));
  return Translation{
      .work = Work::kProduct,
      .operands = dot.operands,
      .emit =
          [=, type = dot.type](GraphBuilder&, Translation::In in) {
            const Value left = a.From(in[0], types.operands);
            const Value right = b.From(in[1], types.operands);
            const Value y = Matmul(left, right, {.type = types.result});
            return Reshape(Convert(y, type.dtype), type.dims);
          },
      .bars_tf32 = types.bars_tf32};
}

}  // namespace sednn::hlo
