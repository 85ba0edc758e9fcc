#pragma once

#include <cmath>

#include "dnn/ops/constant.h"

namespace sednn {

// `Apply` gives the values and the next state.
struct RandomOp {
  enum Distribution : uint8_t { kUniform, kNormal, kBernoulli };

  Distribution distribution = kUniform;
  Dims dims;
  std::optional<DType> type;
  std::string generator = "philox";  // Only kBernoulli has another.

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> RandomOps();

// For every op that draws from a state, which is a seed and an offset.
absl::Status CheckRandomState(const TensorType& state);
// The first 53 bits of Philox at `position`.
Value PhiloxBits(Value state, Operand position);
Value NextRandomState(Value state);

// What `random_bernoulli` draws with this generator, as bools.
Value DrawBernoulli(Value state, Value probability, const Dims& dims,
                    std::string_view generator);
// For philox16: the numbers that one call gives, and how many of the 2^16 that
// each can be stand for 1.
inline constexpr int kDrawsPerCall = 16;
inline int64_t Philox16Threshold(double probability) {
  return static_cast<int64_t>(std::ceil(probability * 0x1p16 - 0.5));
}

}  // namespace sednn
