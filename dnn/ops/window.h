// Ops that slide a window over x [N, C, spatial...], in 1 to 3 spatial axes.
// A list attribute has one entry per spatial axis, or one entry for all.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// Cross-correlation with w [K, C / groups, spatial...], giving [N, K, ...].
struct ConvOp {
  Dims stride;         // Default 1.
  Dims padding;        // Zeros before each axis; default 0.
  Dims padding_after;  // Default `padding`.
  Dims dilation;       // Default 1.
  int64_t groups = 1;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"stride", &stride},
            {"padding", &padding},
            {"padding_after", &padding_after},
            {"dilation", &dilation},
            {"groups", &groups}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;
};

struct PoolOptions {
  Dims window;
  Dims stride;   // Default `window`.
  Dims padding;  // Less than the window.
  Dims padding_after;
};

// Padding takes no part: not in the maximum, nor in the average's divisor.
struct PoolOp : PoolOptions {
  bool average = false;

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"window", &window, true},
            {"stride", &stride},
            {"padding", &padding},
            {"padding_after", &padding_after}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

Value Conv(Value x, Value w, ConvOp op = {});
Value MaxPool(Value x, PoolOptions options);
Value AvgPool(Value x, PoolOptions options);

// The sizes of the spatial axes.
inline Dims Spatial(const Dims& dims) { return {dims.begin() + 2, dims.end()}; }

}  // namespace sednn
