#include "dnn/ops/random.h"

#include <cmath>
#include <numbers>

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kBits = 53;  // Of `philox`.

OpInfo RandomInfo(std::string_view name, std::string_view doc,
                  std::vector<OperandSpec> operands = {}) {
  operands.insert(operands.begin(), {"state", OperandSpec::kControl});
  return {
      name, OpKind::kShorthand, std::move(operands), doc, {"y", "next_state"}};
}

// In [0, 1), and exact in `dtype`.
Value Uniform(Value state, Value position, DType dtype) {
  const int precision = FormatOf(dtype).mantissa_bits + 1;
  const Value top =
      PhiloxBits(state, position) / std::ldexp(1, kBits - precision);
  return Convert(top, AccumulatorType(dtype)) * std::ldexp(1, -precision);
}

}  // namespace

absl::Status CheckRandomState(const TensorType& state) {
  if (state == TensorType{kI64, {2}}) return absl::OkStatus();
  return Invalid("state must be i64[2], a seed and an offset, got %v", state);
}

Value PhiloxBits(Value state, Operand position) {
  const auto part = [&](int64_t i) {
    return Reshape(Slice(state, {{i}, {i + 1}}), {});
  };
  return Pointwise("philox", {part(0), part(1), position});
}

Value NextRandomState(Value state) {
  return state + Iota(*state.builder(), {{2}, 0, kI64});
}

const OpInfo& RandomOp::Info() const {
  static const OpInfo infos[] = {
      RandomInfo("random_uniform",
                 "In [0, 1): the first bits of `philox` at each row-major "
                 "position, as many as `type` holds."),
      RandomInfo("random_normal",
                 "Of mean 0 and variance 1: Box-Muller in f64, from positions "
                 "2i and 2i + 1."),
      RandomInfo(
          "random_bernoulli",
          "1 where `random_uniform` in f64 is below `probability`, else 0.",
          {{"probability", OperandSpec::kParameter, Range{0.1, 0.9}, 0.5}})};
  return infos[distribution];
}

absl::StatusOr<Types> RandomOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckRandomState(in[0]));
  const TensorType result = {
      type.value_or(distribution == kBernoulli ? kBool : kF32), dims};
  type = result.dtype;
  if (distribution != kBernoulli) RETURN_IF_ERROR(CheckFloat("y", result));
  return Types{result, in[0]};
}

std::vector<Value> RandomOp::Decompose(const std::vector<Value>& in) const {
  const Value state = in[0];
  GraphBuilder& builder = *state.builder();
  const DType dtype = type.value_or(kF32);
  const Value position =
      Reshape(Iota(builder, {{Product(dims)}, 0, kI64}), dims);
  Value y;
  if (distribution == kUniform) {
    y = Uniform(state, position, dtype);
  } else if (distribution == kNormal) {
    const Value radius =
        Pointwise("sqrt", {Log(1 - Uniform(state, position * 2, kF64)) * -2});
    const Value turn = Uniform(state, position * 2 + 1, kF64);
    y = radius * Pointwise("cos", {turn * (2 * std::numbers::pi)});
  } else {
    const Value uniform = Uniform(state, position, kF64);
    y = Pointwise("cmp_lt", {uniform, Convert(in[1], kF64)});
  }
  return {Convert(y, dtype), NextRandomState(state)};
}

std::vector<Op> RandomOps() {
  return {RandomOp{RandomOp::kUniform}, RandomOp{RandomOp::kNormal},
          RandomOp{RandomOp::kBernoulli}};
}

}  // namespace sednn
