#include "dnn/ops/random.h"

#include <cmath>
#include <numbers>

#include "absl/strings/ascii.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/math.h"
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

Value Draw(std::string_view generator, Value state, Operand position) {
  const auto part = [&](int64_t i) {
    return Reshape(Slice(state, {{i}, {i + 1}}), {});
  };
  return Pointwise(generator, {part(0), part(1), std::move(position)});
}

Value RowMajorPositions(GraphBuilder& builder, const Dims& dims) {
  return Reshape(Iota(builder, {{Product(dims)}, 0, kI64}), dims);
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
  return Draw("philox", state, std::move(position));
}

Value DrawBernoulli(Value state, Value probability, const Dims& dims,
                    std::string_view generator) {
  GraphBuilder& builder = *state.builder();
  probability = Convert(probability, kF64);
  if (generator != "philox16") {
    const Value uniform =
        Uniform(state, RowMajorPositions(builder, dims), kF64);
    return Pointwise("cmp_lt", {uniform, probability});
  }
  Dims padded = dims;
  if (!dims.empty()) padded.back() = RoundUp(dims.back(), kDrawsPerCall);
  Value position = RowMajorPositions(builder, padded);
  if (padded != dims) position = Slice(position, {.end = dims});
  const Value threshold = Pointwise("ceil", {probability * 0x1p16 - 0.5});
  return Pointwise(
      "cmp_lt", {Draw(generator, state, position), Convert(threshold, kI64)});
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
          "1 where `random_uniform` in f64 is below `probability`, else 0. "
          "`generator=philox16` is many times cheaper, and suits dropout: it "
          "rounds the probability to a multiple of 2^-16, and compares that "
          "with `philox16`. Its positions count as if the last axis were "
          "padded to a multiple of 16.",
          {{"probability", OperandSpec::kParameter, Range{0.1, 0.9}, 0.5}})};
  return infos[distribution];
}

std::vector<Field> RandomOp::Fields() {
  std::vector<Field> fields = {
      {"dims", &dims, Field::kRequired},
      {"type", &type, distribution == kBernoulli ? "bool" : "f32"}};
  if (distribution == kBernoulli) fields.push_back({"generator", &generator});
  return fields;
}

absl::StatusOr<Types> RandomOp::Infer(const OperandTypes& in) {
  absl::AsciiStrToLower(&generator);
  if (generator != "philox" && generator != "philox16") {
    return Invalid("generator must be philox or philox16, got \"%s\"",
                   generator);
  }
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
  const Value position = RowMajorPositions(builder, dims);
  Value y;
  if (distribution == kUniform) {
    y = Uniform(state, position, dtype);
  } else if (distribution == kNormal) {
    const Value radius =
        Pointwise("sqrt", {Log(1 - Uniform(state, position * 2, kF64)) * -2});
    const Value turn = Uniform(state, position * 2 + 1, kF64);
    y = radius * Pointwise("cos", {turn * (2 * std::numbers::pi)});
  } else {
    y = DrawBernoulli(state, in[1], dims, generator);
  }
  return {Convert(y, dtype), NextRandomState(state)};
}

std::vector<Op> RandomOps() {
  return {RandomOp{RandomOp::kUniform}, RandomOp{RandomOp::kNormal},
          RandomOp{RandomOp::kBernoulli}};
}

}  // namespace sednn
