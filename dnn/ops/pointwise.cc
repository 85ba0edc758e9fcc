#include "dnn/ops/pointwise.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {
namespace {

using enum PointwiseMode::Typing;

OpInfo Unary(std::string_view name) {
  return {name, OpKind::kPointwise, {{"x"}}};
}

OpInfo Binary(std::string_view name) {
  return {name, OpKind::kPointwise, {{"a"}, {"b"}}};
}

#define REAL SEDNN_REAL
#define INTEGER SEDNN_INTEGER
#define BOTH(...) REAL(__VA_ARGS__), INTEGER(__VA_ARGS__)

std::vector<PointwiseMode> MakeModes() {
  // clang-format off
  return {
      {Unary("identity"), kChoice, BOTH(a)},
      {Unary("abs"), kArithmetic, REAL(fabs(a)), INTEGER(a < 0 ? -U(a) : U(a))},
      {Unary("neg"), kArithmetic, REAL(-a), INTEGER(-U(a))},
      {Unary("ceil"), kArithmetic, REAL(ceil(a))},
      {Unary("floor"), kArithmetic, REAL(floor(a))},
      {Unary("sqrt"), kArithmetic, REAL(sqrt(a)), {}, 0},
      {Unary("rsqrt"), kArithmetic, REAL(1 / sqrt(a)), {}, 0},
      {Unary("reciprocal"), kArithmetic, REAL(1 / a), {}, 0},
      {Unary("exp"), kArithmetic, REAL(exp(a))},
      {Unary("log"), kArithmetic, REAL(log(a)), {}, 0},
      {Unary("sin"), kArithmetic, REAL(sin(a))},
      {Unary("cos"), kArithmetic, REAL(cos(a))},
      {Unary("tan"), kArithmetic, REAL(tan(a))},
      {Unary("erf"), kArithmetic, REAL(erf(a))},

      {Unary("relu"), kArithmetic, BOTH(a < 0 ? 0 : a)},
      {Unary("tanh"), kArithmetic, REAL(tanh(a))},
      {Unary("sigmoid"), kArithmetic, REAL(1 / (1 + exp(-a)))},
      {Unary("swish"), kArithmetic, REAL(a / (1 + exp(-a)))},
      {Unary("elu"), kArithmetic, REAL(a > 0 ? a : expm1(a))},
      {Unary("softplus"), kArithmetic, REAL((a > 0 ? a : 0) + log1p(exp(-fabs(a))))},
      {Unary("gelu"), kArithmetic, REAL(a / 2 * (1 + erf(a * T(0.7071067811865476))))},
      // (1 + tanh u) / 2 is the sigmoid of 2u.
      {Unary("gelu_approx_tanh"), kArithmetic,
       REAL(a / (1 + exp(T(-1.5957691216057308) * (a + T(0.044715) * a * a * a))))},

      {Binary("add"), kArithmetic, REAL(a + b), INTEGER(U(a) + U(b))},
      {Binary("sub"), kArithmetic, REAL(a - b), INTEGER(U(a) - U(b))},
      {Binary("mul"), kArithmetic, REAL(a * b), INTEGER(U(a) * U(b))},
      // Integer division truncates, and by zero it gives zero.
      {Binary("div"), kArithmetic, REAL(a / b),
       INTEGER(b == 0 ? 0 : b == -1 ? T(-U(a)) : a / b), 1},
      {Binary("mod"), kArithmetic, REAL(fmod(a, b)),
       INTEGER(b == 0 || b == -1 ? 0 : a % b), 1},
      {Binary("pow"), kArithmetic, REAL(pow(a, b)), {}, 0},
      {Binary("min"), kArithmetic, REAL(a < b || a != a ? a : b), INTEGER(a < b ? a : b)},
      {Binary("max"), kArithmetic, REAL(a > b || a != a ? a : b), INTEGER(a > b ? a : b)},
      {Binary("add_square"), kArithmetic, REAL(a + b * b)},

      {Binary("cmp_eq"), kComparison, BOTH(a == b)},
      {Binary("cmp_neq"), kComparison, BOTH(a != b)},
      {Binary("cmp_gt"), kComparison, BOTH(a > b)},
      {Binary("cmp_ge"), kComparison, BOTH(a >= b)},
      {Binary("cmp_lt"), kComparison, BOTH(a < b)},
      {Binary("cmp_le"), kComparison, BOTH(a <= b)},
      {Unary("logical_not"), kLogic, {}, INTEGER(!a)},
      {Binary("logical_and"), kLogic, {}, INTEGER(a && b)},
      {Binary("logical_or"), kLogic, {}, INTEGER(a || b)},
      {{"select", OpKind::kPointwise,
        {{"condition", OperandSpec::kControl}, {"if_true"}, {"if_false"}}},
       kChoice, BOTH(a != 0 ? b : c)},
  };
  // clang-format on
}

}  // namespace

absl::Span<const PointwiseMode> PointwiseModes() {
  static const auto* const modes = new std::vector(MakeModes());
  return *modes;
}

absl::StatusOr<Types> PointwiseOp::Infer(const OperandTypes& in) {
  const TensorType& data = in.back();
  TensorType result{mode->typing == kComparison ? kBool : data.dtype};
  for (size_t i = 0; i < in.size(); ++i) {
    const OperandSpec& spec = mode->info.operands[i];
    if (spec.role == OperandSpec::kData && mode->typing != kLogic) {
      RETURN_IF_ERROR(CheckSameDType(in[i], data));
    } else if (in[i].dtype != kBool) {
      return Invalid("%s must be a bool tensor, got %v", spec.name, in[i]);
    }
    ASSIGN_OR_RETURN(result.dims, BroadcastDims(result.dims, in[i].dims));
  }
  if (!FormulaFor(data.dtype).defined() ||
      (mode->typing == kArithmetic && data.dtype == kBool)) {
    return Invalid("is not defined for %v; use convert", data);
  }
  return Types{result};
}

std::optional<Range> PointwiseOp::ValidRange(int operand,
                                             const OperandTypes& in) const {
  if (operand != mode->positive_operand) return std::nullopt;
  return IsFloat(in[operand].dtype) ? Range{0.5, 2} : Range{1, 9};
}

const OpInfo& ConvertOp::Info() {
  static const OpInfo info = Unary("convert");
  return info;
}

absl::StatusOr<Types> ConvertOp::Infer(const OperandTypes& in) {
  return Types{{to, in[0].dims}};
}

Value Convert(Value x, DType to) {
  return x.dtype() == to ? x : Apply(ConvertOp{to}, {x})[0];
}

Value Pointwise(std::string_view mode, std::vector<Operand> operands) {
  for (const PointwiseMode& known : PointwiseModes()) {
    if (known.info.name == mode) {
      return Apply(PointwiseOp{&known}, std::move(operands))[0];
    }
  }
  for (const Operand& operand : operands) {
    if (GraphBuilder* builder = operand.value.builder()) {
      builder->Fail(Invalid("unknown pointwise mode \"%s\"", mode));
      return operand.value;
    }
  }
  return {};
}

}  // namespace sednn
