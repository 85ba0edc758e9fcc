#include "dnn/ops/quantize.h"

#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/scale_tiles.h"
#include "dnn/ops/shape.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

// The least value of `dtype` that is no less than x, which is not negative.
Value ConvertUp(Value x, DType dtype) {
  const auto [bits, min_exponent, largest] = FormatOf(dtype);
  const Value nearest = Convert(x, dtype);
  if (BitWidth(dtype) >= 32) return nearest;
  // Between one half and three halves of a step above, so it rounds to the
  // next.
  const Value wide = Convert(nearest, x.dtype());
  const Value step =
      Pointwise("max", {wide * std::ldexp(0.625, -bits),
                        bits == 0 ? 0 : std::ldexp(1, min_exponent - bits)});
  return Select(Pointwise("cmp_lt", {wide, x}), Convert(wide + step, dtype),
                nearest);
}

// Repeats each element `block` times along `axis`, up to `size`.
Value Stretch(Value scale, int64_t axis, int64_t block, int64_t size) {
  if (block == 1) return scale;
  Dims dims = scale.dims();
  if (dims.empty()) return scale;  // The builder has failed.
  Dims split = dims;
  split.insert(split.begin() + axis + 1, 1);
  scale = Reshape(scale, split);
  split[axis + 1] = std::min(block, size);
  dims[axis] *= split[axis + 1];
  scale = Reshape(Broadcast(scale, split), dims);
  dims[axis] = size;
  return Slice(scale, {.end = dims});
}

absl::Status CheckRank(const TensorType& x) {
  constexpr int kRoom = 3;  // Decompositions add axes.
  if (x.rank() <= kMaxRank - kRoom) return absl::OkStatus();
  return Invalid("x may have at most %d axes, got %v", kMaxRank - kRoom, x);
}

}  // namespace

const OpInfo& BlockQuantizeOp::Info() {
  static const OpInfo info = {
      "block_quantize",
      OpKind::kShorthand,
      {{"x"}},
      "For each `block` elements along `axis`, of which the last may be fewer: "
      "the scale is their largest magnitude over the largest value of `type`, "
      "rounded up into `scale_type`, and y is x / scale. A block of zeros "
      "gives zeros. MXFP8 is the default with block=32; NVFP4 is block=16, "
      "type=f4e2m1, scale_type=f8e4m3.",
      {"y", "scale"}};
  return info;
}

absl::StatusOr<Types> BlockQuantizeOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  RETURN_IF_ERROR(CheckFloat("x", x));
  RETURN_IF_ERROR(CheckRank(x));
  RETURN_IF_ERROR(NormalizeAxis(axis, x));
  if (block < 1 || block > kMaxElements) {
    return Invalid("block must be in [1, 2^48], got %d", block);
  }
  if (BitWidth(type) > 8 || RoundTo(type, -1) != -1 || !IsFloat(scale_type)) {
    return Invalid(
        "type must be signed and of 8 bits or fewer, and scale_type a float, "
        "got %v and %v",
        type, scale_type);
  }
  TensorType scale = {scale_type, x.dims};
  scale.dims[axis] = CeilDiv(x.dims[axis], block);
  return Types{{type, x.dims}, scale};
}

std::vector<Value> BlockQuantizeOp::Decompose(
    const std::vector<Value>& in) const {
  const Value x = Widen(in[0]);
  const int64_t size = x.dims()[axis];
  const int64_t length = std::min(block, size);
  Dims split = x.dims();
  split[axis] = CeilDiv(size, block);
  Dims missing(split.size());
  missing[axis] = split[axis] * length - size;
  split.insert(split.begin() + axis + 1, length);
  const Value amax =
      ReduceAmax(Reshape(Pad(x, {.after = missing}), split), {{axis + 1}});
  const double largest =
      IsFloat(type) ? FormatOf(type).largest : RoundTo(type, INFINITY);
  const Value scale = ConvertUp(amax / largest, scale_type);
  const Value divisor = Convert(Stretch(scale, axis, block, size), x.dtype());
  const Value y = x / Select(Pointwise("cmp_eq", {divisor, 0.0}), 1.0, divisor);
  return {Convert(y, type), scale};
}

const OpInfo& BlockDequantizeOp::Info() {
  static const OpInfo info = {
      "block_dequantize",
      OpKind::kRowwise,
      {{"x"}, {"scale", OperandSpec::kData, Range{0.25, 2}}},
      "x times the scale of its block. `block` gives the block's sizes on the "
      "last axes. Feed it to `matmul` for a block-scaled product. With "
      "`tiled`, blocks lie along one of the last two axes, and scale s of line "
      "l along the other is at [..., l / 128, s / 4, l % 32, l / 32 % 4, s % "
      "4], which is cuDNN's F8_128x4."};
  return info;
}

Dims BlockDequantizeOp::Blocks(const Dims& x) const {
  Dims blocks = x;
  for (size_t i = 0; i < x.size(); ++i) blocks[i] = CeilDiv(x[i], block[i]);
  return blocks;
}

bool BlockDequantizeOp::CanTile() const {
  return block.size() >= 2 &&
         std::ranges::count(block, 1) + 1 == std::ssize(block) &&
         std::max(block.back(), block.end()[-2]) > 1;
}

absl::StatusOr<Types> BlockDequantizeOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[0];
  const TensorType result = {type, x.dims};
  RETURN_IF_ERROR(CheckFloat("y", result));
  RETURN_IF_ERROR(CheckRank(x));
  if (block.empty() || std::ssize(block) > x.rank()) {
    return Invalid("block %s must cover one or more axes of x %v",
                   ToString(block), x);
  }
  block.insert(block.begin(), x.rank() - block.size(), 1);
  RETURN_IF_ERROR(ExpandList("block", block, x.rank(), 1, 1));
  if (!IsFloat(in[1].dtype))
    return Invalid("scale must be a float, got %v", in[1]);
  if (tiled && !CanTile()) {
    return Invalid(
        "tiled needs blocks along just one of the last two axes, got %s",
        ToString(block));
  }
  RETURN_IF_ERROR(CheckDims(
      "scale", in[1],
      tiled ? ScaleTileDims(Blocks(x.dims), BlockedAxis()) : Blocks(x.dims)));
  return Types{result};
}

std::vector<Value> BlockDequantizeOp::Decompose(
    const std::vector<Value>& in) const {
  const Dims& dims = in[0].dims();
  Value scale =
      tiled ? FromScaleTiles(in[1], Blocks(dims), BlockedAxis()) : in[1];
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    scale = Stretch(scale, axis, block[axis], dims[axis]);
  }
  const Value x = Convert(in[0], AccumulatorType(type));
  return {Convert(x * Convert(scale, x.dtype()), type)};
}

std::vector<Op> QuantizeOps() {
  return {BlockQuantizeOp{}, BlockDequantizeOp{}};
}

}  // namespace sednn
