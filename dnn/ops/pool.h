#pragma once

#include <optional>

#include "dnn/ops/constant.h"
#include "dnn/ops/window.h"

namespace sednn {

// Always those of the forward pass. A list has one entry per spatial axis, or
// one entry for all.
struct PoolOptions {
  Dims window;
  Dims stride;
  Dims padding;
  Dims padding_after;
  bool include_padding = false;  // In an average's divisor.
};

// What the two passes share.
struct Pooling : PoolOptions {
  bool average = false;

  std::vector<Field> SharedFields();
  // Brings the attributes to canonical form, and gives the type of y.
  absl::StatusOr<TensorType> Resolve(const TensorType& x);
  Window motion() const {
    return {window, stride, padding, padding_after, Dims(window.size(), 1)};
  }
};

struct PoolOp : Pooling {
  const OpInfo& Info() const;
  std::vector<Field> Fields() { return SharedFields(); }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct PoolBackwardOp : Pooling {
  Dims input;

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

std::vector<Op> PoolOps();

// Gives y. `Apply` gives the indices too.
Value MaxPool(Value x, PoolOptions options);
Value AvgPool(Value x, PoolOptions options);
Value MaxPoolBackward(Value dy, Value indices, Dims input, PoolOptions options);
Value AvgPoolBackward(Value dy, Dims input, PoolOptions options);

}  // namespace sednn
