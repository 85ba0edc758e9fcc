#include "dnn/ops/matmul.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {

const OpInfo& MatmulOp::Info() {
  static const OpInfo info = {"matmul", OpKind::kAnchor, {{"a"}, {"b"}}};
  return info;
}

absl::StatusOr<Types> MatmulOp::Infer(const OperandTypes& in) {
  const TensorType& a = in[0];
  const TensorType& b = in[1];
  RETURN_IF_ERROR(CheckFloat("a", a));
  RETURN_IF_ERROR(CheckSameDType(a, b));
  if (a.rank() < 2 || b.rank() < 2) {
    return Invalid("operands need rank 2 or more, got %v and %v", a, b);
  }
  if (a.dims.back() != b.dims.end()[-2]) {
    return Invalid("a has %d columns but b has %d rows; a is %v and b is %v",
                   a.dims.back(), b.dims.end()[-2], a, b);
  }
  ASSIGN_OR_RETURN(
      Dims dims,
      WithContext("batch axes",
                  BroadcastDims({a.dims.begin(), a.dims.end() - 2},
                                {b.dims.begin(), b.dims.end() - 2})));
  dims.insert(dims.end(), {a.dims.end()[-2], b.dims.back()});
  return Types{{a.dtype, dims}};
}

double MatmulOp::Flops(const OperandTypes& in, const Types& out) const {
  return 2 * static_cast<double>(out[0].elements()) *
         static_cast<double>(in[0].dims.back());
}

std::optional<Range> MatmulOp::ValidRange(int operand,
                                          const OperandTypes& in) const {
  if (operand == 0) return std::nullopt;
  return WeightRange(in[0].dims.back());
}

Value Matmul(Value a, Value b) { return Apply(MatmulOp{}, {a, b})[0]; }

}  // namespace sednn
