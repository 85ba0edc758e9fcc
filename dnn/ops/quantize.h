#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// `Apply` gives y and the scales.
struct BlockQuantizeOp {
  int64_t block = 0;
  int64_t axis = -1;
  DType type = kF8E4M3;
  DType scale_type = kF8E8M0;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"block", &block, Field::kRequired},
            {"axis", &axis},
            {"type", &type},
            {"scale_type", &scale_type}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct BlockDequantizeOp {
  Dims block;  // Once inferred, an entry per axis.
  DType type = kF32;
  bool tiled = false;

  static const OpInfo& Info();
  std::vector<Field> Fields() {
    return {{"block", &block, Field::kRequired},
            {"type", &type},
            {"tiled", &tiled}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;

  // The number of blocks along each axis of x.
  Dims Blocks(const Dims& x) const;
  // Whether the blocks lie along just one of the last two axes, as tiles need.
  bool CanTile() const;
  // Which of the two, from the end: -1 or -2.
  int BlockedAxis() const { return block.back() == 1 ? -2 : -1; }
};

std::vector<Op> QuantizeOps();

}  // namespace sednn
