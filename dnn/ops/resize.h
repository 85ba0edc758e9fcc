#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

struct ResizeOptions {
  bool linear = false;
  bool align_corners = false;
};

struct ResizeOp : ResizeOptions {
  bool backward = false;
  Dims size;  // Of the result's spatial axes.

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"size", &size, Field::kRequired},
            {"linear", &linear},
            {"align_corners", &align_corners}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> ResizeOps();

Value Resize(Value x, Dims size, ResizeOptions options = {});
Value ResizeBackward(Value dy, Dims size, ResizeOptions options = {});

}  // namespace sednn
