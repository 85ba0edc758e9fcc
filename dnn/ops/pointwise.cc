#include "dnn/ops/pointwise.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {
namespace {

using enum PointwiseMode::Typing;

OpInfo Unary(std::string_view name, std::string_view doc,
             std::optional<Range> range = {}) {
  return {name, OpKind::kPointwise, {{"x", OperandSpec::kData, range}}, doc};
}

OpInfo Binary(std::string_view name, std::string_view doc,
              std::optional<Range> a = {}, std::optional<Range> b = {}) {
  return {name,
          OpKind::kPointwise,
          {{"a", OperandSpec::kData, a}, {"b", OperandSpec::kData, b}},
          doc};
}

OpInfo Gradient(std::string_view name) {
  return {name,
          OpKind::kPointwise,
          {{"dy"}, {"x"}},
          "dy times the activation's slope at its input x.",
          {"dx"}};
}

#define REAL SEDNN_REAL
#define INTEGER SEDNN_INTEGER
#define BOTH(...) REAL(__VA_ARGS__), INTEGER(__VA_ARGS__)

constexpr Range kPositive = {1, 3};
constexpr bool kJumps = true;

std::vector<PointwiseMode> MakeModes() {
  using Parameters = decltype(PointwiseMode::parameters);
  const Parameters clips = {{"lower", 0}, {"upper", INFINITY}, {"slope", 0}};
  const Parameters alpha = {{"alpha", 1}};
  const Parameters beta = {{"beta", 1}};
  // clang-format off
  return {
      {Unary("identity", "x, of any type."), kChoice, BOTH(a)},
      {Unary("abs", "The magnitude; integers too."), kArithmetic,
       REAL(fabs(a)), INTEGER(a < 0 ? -U(a) : U(a))},
      {Unary("neg", "-x; integers too."), kArithmetic, REAL(-a), INTEGER(-U(a))},
      {Unary("ceil", "Rounds up."), kArithmetic, REAL(ceil(a)), {}, {}, kJumps},
      {Unary("floor", "Rounds down."), kArithmetic, REAL(floor(a)), {}, {}, kJumps},
      {Unary("round", "To the nearest integer, and a tie to the even one."), kArithmetic,
       REAL(rint(a)), {}, {}, kJumps},
      {Unary("sqrt", "√x.", kPositive), kArithmetic, REAL(sqrt(a))},
      {Unary("rsqrt", "1 / √x.", kPositive), kArithmetic, REAL(1 / sqrt(a))},
      {Unary("reciprocal", "1 / x.", kPositive), kArithmetic, REAL(1 / a)},
      {Unary("exp", "e to the x."), kArithmetic, REAL(exp(a))},
      {Unary("log", "The natural logarithm.", kPositive), kArithmetic, REAL(log(a))},
      {Unary("expm1", "exp(x) - 1, precise near 0."), kArithmetic, REAL(expm1(a))},
      {Unary("log1p", "log(1 + x), precise near 0.", kPositive), kArithmetic, REAL(log1p(a))},
      {Unary("sin", "Of radians."), kArithmetic, REAL(sin(a))},
      {Unary("cos", "Of radians."), kArithmetic, REAL(cos(a))},
      {Unary("tan", "Of radians."), kArithmetic, REAL(tan(a))},
      {Unary("erf", "The error function."), kArithmetic, REAL(erf(a))},

      {Binary("add", "a + b; integers too."), kArithmetic, REAL(a + b), INTEGER(U(a) + U(b))},
      {Binary("sub", "a - b; integers too."), kArithmetic, REAL(a - b), INTEGER(U(a) - U(b))},
      {Binary("mul", "a b; integers too."), kArithmetic, REAL(a * b), INTEGER(U(a) * U(b))},
      {Binary("div", "a / b. Integers truncate, and give 0 for b = 0.", {}, kPositive), kArithmetic,
       REAL(a / b), INTEGER(b == 0 ? 0 : b == -1 ? T(-U(a)) : a / b)},
      {Binary("mod", "The remainder, with the sign of a. Integers give 0 for b = 0.", {}, kPositive),
       kArithmetic, REAL(fmod(a, b)), INTEGER(b == 0 || b == -1 ? 0 : a % b), {}, kJumps},
      {Binary("pow", "a to the b. Integers truncate, and give 0 for 0 to a negative b.", kPositive),
       kArithmetic, REAL(pow(a, b)), INTEGER([=] {
         U power = b >= 0 || a == 1 || a == -1, square = a;
         for (U rest = b; rest != 0; rest /= 2, square *= square) power *= rest % 2 ? square : 1;
         return power;
       }())},
      {Binary("min", "The lesser; integers too."), kArithmetic,
       REAL(a < b || a != a ? a : b), INTEGER(a < b ? a : b)},
      {Binary("max", "The greater; integers too."), kArithmetic,
       REAL(a > b || a != a ? a : b), INTEGER(a > b ? a : b)},
      {Binary("add_square", "a + b²."), kArithmetic, REAL(a + b * b)},

      {Binary("bitwise_and", "Only of integers, in two's complement."), kArithmetic, {}, INTEGER(a & b)},
      {Binary("bitwise_or", "Likewise."), kArithmetic, {}, INTEGER(a | b)},
      {Binary("bitwise_xor", "Likewise."), kArithmetic, {}, INTEGER(a ^ b)},
      {Binary("shift_left", "a 2^b, of integers. A b outside [0, 64) gives 0.", {}, kPositive),
       kArithmetic, {}, INTEGER(U(b) < 64 ? U(a) << b : 0)},
      {Binary("shift_right", "⌊a / 2^b⌋, of integers. A b outside [0, 64) counts as 63.", {}, kPositive),
       kArithmetic, {}, INTEGER(a >> (U(b) < 64 ? b : 63))},

      {Binary("cmp_eq", "a = b, as a bool."), kComparison, BOTH(a == b)},
      {Binary("cmp_neq", "a ≠ b, as a bool."), kComparison, BOTH(a != b)},
      {Binary("cmp_gt", "a > b, as a bool."), kComparison, BOTH(a > b)},
      {Binary("cmp_ge", "a ≥ b, as a bool."), kComparison, BOTH(a >= b)},
      {Binary("cmp_lt", "a < b, as a bool."), kComparison, BOTH(a < b)},
      {Binary("cmp_le", "a ≤ b, as a bool."), kComparison, BOTH(a <= b)},
      {Unary("logical_not", "Of bools."), kLogic, {}, INTEGER(!a)},
      {Binary("logical_and", "Of bools."), kLogic, {}, INTEGER(a && b)},
      {Binary("logical_or", "Of bools."), kLogic, {}, INTEGER(a || b)},
      {{"select", OpKind::kPointwise,
        {{"condition", OperandSpec::kControl}, {"if_true"}, {"if_false"}},
        "Of any type. The condition is bool or b1."},
       kChoice, BOTH(a != 0 ? b : c)},

      {Unary("relu", "min(x, upper) from `lower` on, and lower + slope (x - lower) below it. "
                     "Integers take only the defaults."),
       kArithmetic, REAL(a > q ? q : a < p ? (r == 0 ? p : p + r * (a - p)) : a),
       INTEGER(a < 0 ? 0 : a), clips},
      {Gradient("relu_backward"), kArithmetic,
       REAL(b > q ? 0 : b > p ? a : b != b ? b : r == 0 ? 0 : r * a), {}, clips, kJumps},
      {Unary("tanh", "The hyperbolic tangent."), kArithmetic, REAL(tanh(a))},
      {Gradient("tanh_backward"), kArithmetic,
       REAL(4 * a * Inverse((1 + exp(-2 * b)) * (1 + exp(2 * b))))},
      {Unary("sigmoid", "σ(x) = 1 / (1 + exp(-x))."), kArithmetic, REAL(Sigmoid(a))},
      {Gradient("sigmoid_backward"), kArithmetic, REAL(a * Inverse((1 + exp(-b)) * (1 + exp(b))))},
      {Unary("swish", "x σ(beta x), also called SiLU."), kArithmetic,
       REAL(a * Sigmoid(p * a)), {}, beta},
      // With the σ of swish, so that a kernel which has both computes it once.
      {Gradient("swish_backward"), kArithmetic,
       REAL(a * Sigmoid(p * b) * (1 + p * b * (1 - Sigmoid(p * b)))), {}, beta},
      {Unary("elu", "x above 0, else alpha (exp(x) - 1)."), kArithmetic,
       REAL(a > 0 ? a : p * expm1(a)), {}, alpha},
      {Gradient("elu_backward"), kArithmetic, REAL(b > 0 ? a : a * p * exp(b)), {}, alpha, kJumps},
      {Unary("softplus", "log(1 + exp(beta x)) / beta."), kArithmetic,
       REAL(((p * a > 0 ? p * a : 0) + log1p(exp(-fabs(p * a)))) / p), {}, beta},
      {Gradient("softplus_backward"), kArithmetic, REAL(a * Sigmoid(p * b)), {}, beta},
      {Unary("gelu", "x (1 + erf(x / √2)) / 2."), kArithmetic, REAL(a * NormalCdf(a))},
      {Gradient("gelu_backward"), kArithmetic, REAL(a * (NormalCdf(b) + b * NormalPdf(b)))},
      // (1 + tanh u) / 2 is the sigmoid of 2u.
      {Unary("gelu_approx_tanh", "x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2."), kArithmetic,
       REAL(a * Sigmoid(a * (T(1.5957691216057308) + T(0.07135481627260025) * a * a)))},
      {Gradient("gelu_approx_tanh_backward"), kArithmetic, REAL([=] {
         const T x = b > 100 ? 100 : b < -100 ? -100 : b;
         const T k = T(1.5957691216057308), u = k * (x + T(0.044715) * x * x * x);
         const T slope = k * (1 + T(0.134145) * x * x);
         return a * Sigmoid(u) * (1 + x * slope * Sigmoid(-u));
       }())},

      {{"philox", OpKind::kPointwise, {{"seed"}, {"offset"}, {"position"}},
        "Of i64: the first 53 bits of Philox4x32-10, whose key is the seed and whose "
        "counter is the position and then the offset, each with its low half first."},
       kArithmetic, {}, INTEGER([=] {
         const auto x = Philox<10>(a, b, c);
         return (U(x[0]) << 32 | x[1]) >> 11;
       }())},
      {{"philox16", OpKind::kPointwise, {{"seed"}, {"offset"}, {"position"}},
        "Of i64: 16 bits from Philox4x32-7, which serves 16 positions with each call. Its "
        "counter is as for `philox`, of position / 16, and the remainder picks a byte of its "
        "four words, each from its low end. That is the high byte. The low one, which only "
        "breaks ties, is the same for all 16: the exclusive or of the words' top bytes."},
       kArithmetic, {}, INTEGER([=] {
         const auto x = Philox<7>(a, b, U(c) / 16);
         const unsigned word = c & 8 ? (c & 4 ? x[3] : x[2]) : (c & 4 ? x[1] : x[0]);
         return (word >> (c & 3) * 8 & 0xFF) << 8 | (x[0] ^ x[1] ^ x[2] ^ x[3]) >> 24;
       }())},
  };
  // clang-format on
}

}  // namespace

absl::Span<const PointwiseMode> PointwiseModes() {
  static const auto* const modes = new std::vector(MakeModes());
  return *modes;
}

const PointwiseMode* FindPointwiseMode(std::string_view name) {
  for (const PointwiseMode& mode : PointwiseModes()) {
    if (mode.info.name == name) return &mode;
  }
  return nullptr;
}

PointwiseOp::PointwiseOp(const PointwiseMode* mode) : mode(mode) {
  std::ranges::copy(std::views::values(mode->parameters), parameters.begin());
}

std::vector<Field> PointwiseOp::Fields() {
  std::vector<Field> fields;
  fields.reserve(mode->parameters.size());
  for (const std::string_view name : std::views::keys(mode->parameters)) {
    fields.push_back({name, &parameters[fields.size()]});
  }
  return fields;
}

absl::StatusOr<Types> PointwiseOp::Infer(const OperandTypes& in) {
  const TensorType& data = in.back();
  TensorType result{mode->typing == kComparison ? kBool : data.dtype};
  for (size_t i = 0; i < in.size(); ++i) {
    const OperandSpec& spec = mode->info.operands[i];
    const bool is_data = spec.role == OperandSpec::kData;
    if (is_data) RETURN_IF_ERROR(CheckSameDType(in[i], data));
    if ((!is_data || mode->typing == kLogic) && !IsBoolean(in[i].dtype)) {
      return Invalid("%s must be a bool tensor, got %v", spec.name, in[i]);
    }
    ASSIGN_OR_RETURN(result.dims, BroadcastDims(result.dims, in[i].dims));
  }
  const bool is_number = !IsBoolean(data.dtype) && !IsMinifloat(data.dtype);
  if (!FormulaFor(data.dtype).defined() ||
      (mode->typing == kArithmetic && !is_number) ||
      (!IsFloat(data.dtype) && !HasDefaultParameters()) ||
      (mode->info.name.starts_with("philox") && data.dtype != kI64)) {
    return Invalid("is not defined for %v; use convert", data);
  }
  if (mode->info.name.starts_with("relu") && parameters[0] > parameters[1]) {
    return Invalid("lower=%g is above upper=%g", parameters[0], parameters[1]);
  }
  return Types{result};
}

const OpInfo& ConvertOp::Info() {
  static const OpInfo info = Unary(
      "convert",
      "Rounds to nearest even. Integers and floats of 8 bits or fewer "
      "saturate, "
      "though f8e5m2 keeps an infinity. A type without NaN gets 0 for it, "
      "f8e8m0 drops the sign, and bool and b1 say whether x differs from 0.");
  return info;
}

absl::StatusOr<Types> ConvertOp::Infer(const OperandTypes& in) {
  return Types{{to, in[0].dims}};
}

Value Convert(Value x, DType to) {
  return x.dtype() == to ? x : Apply(ConvertOp{to}, {x})[0];
}

std::vector<Op> PointwiseOps() {
  std::vector<Op> ops = {ConvertOp{}};
  for (const auto& mode : PointwiseModes())
    ops.emplace_back(PointwiseOp(&mode));
  return ops;
}

std::string_view PlainName(const Op& op) {
  const auto* pointwise = op.As<PointwiseOp>();
  return pointwise == nullptr || pointwise->HasDefaultParameters()
             ? op.name()
             : "activation with parameters";
}

Value Pointwise(std::string_view mode, std::vector<Operand> operands,
                absl::Span<const Attribute> parameters) {
  absl::StatusOr<Op> op;
  const PointwiseMode* const known = FindPointwiseMode(mode);
  if (known == nullptr) {
    op = Invalid("unknown pointwise mode \"%s\"", mode);
  } else {
    op = WithContext(mode, Op(PointwiseOp(known)).WithAttributes(parameters));
  }
  if (op.ok()) return Apply(*op, std::move(operands))[0];
  for (const Operand& operand : operands) {
    if (!operand.value) continue;
    operand.value.builder()->Fail(op.status());
    return operand.value;
  }
  return {};
}

}  // namespace sednn
