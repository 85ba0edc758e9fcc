#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

// `Apply` gives the values and the next state.
struct RandomOp {
  enum Distribution : uint8_t { kUniform, kNormal, kBernoulli };

  Distribution distribution = kUniform;
  Dims dims;
  std::optional<DType> type;

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"dims", &dims, Field::kRequired},
            {"type", &type, distribution == kBernoulli ? "bool" : "f32"}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> RandomOps();

// For every op that draws from a state, which is a seed and an offset.
absl::Status CheckRandomState(const TensorType& state);
// The first 53 bits of Philox at `position`.
Value PhiloxBits(Value state, Operand position);
Value NextRandomState(Value state);

}  // namespace sednn
