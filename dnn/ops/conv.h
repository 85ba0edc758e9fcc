#pragma once

#include <optional>

#include "dnn/ops/constant.h"
#include "dnn/ops/window.h"

namespace sednn {

// Always those of the forward convolution. A list has one entry per spatial
// axis, or one entry for all.
struct ConvOptions {
  Dims stride;
  Dims padding;
  Dims padding_after;
  Dims dilation;
  int64_t groups = 1;
  bool flip = false;
  std::optional<DType> type;  // Of the result.
};

// Something for each tensor of a convolution, or for its gradient.
template <typename T>
struct ConvTensors {
  T x;
  T w;
  T y;
};

// Gives one of the three tensors from the other two.
struct ConvOp : ConvOptions {
  enum Pass : uint8_t { kForward, kDgrad, kWgrad };

  Pass pass = kForward;
  Dims dims;  // Of a gradient's result.

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;

  template <typename T>
  ConvTensors<T> Roles(const T& first, const T& second, const T& result) const {
    if (pass == kForward) return {first, second, result};
    if (pass == kDgrad) return {result, second, first};
    return {first, result, second};
  }

  Window window(const Dims& w) const {
    return {Spatial(w), stride, padding, padding_after, dilation, flip};
  }
};

std::vector<Op> ConvOps();

Value Conv(Value x, Value w, ConvOptions options = {});
Value ConvDgrad(Value dy, Value w, Dims input, ConvOptions options = {});
Value ConvWgrad(Value x, Value dy, Dims filter, ConvOptions options = {});

}  // namespace sednn
