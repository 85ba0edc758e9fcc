#include <bit>

#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "dnn/ops/shape.h"
#include "support/math.h"

namespace sednn {
namespace {

bool IsNarrow(const ConvOp& op, const TensorType& x, const TensorType& w) {
  bool overlapping =
      true;  // Otherwise most of the moved pixels are never read.
  for (size_t i = 0; i < op.stride.size(); ++i) {
    overlapping &=
        op.stride[i] <= w.dims[i + 2] && op.padding[i] < w.dims[i + 2];
  }
  return overlapping && op.groups == 1 && !op.flip &&
         Product(op.dilation) == 1 && x.dtype != kF64 &&
         x.dims[1] * ByteWidth(x.dtype) < kFullAlignment;
}

// Pads or cuts each spatial axis to `blocks` strides, starting `before` early,
// and moves the position within a stride into the channels.
Value SpaceToDepth(Value x, const Dims& before, const Dims& blocks,
                   const Dims& stride) {
  const int axes = static_cast<int>(stride.size());
  SliceOp cut = {.end = x.dims()};
  PadOp pad = {Dims(axes + 2), Dims(axes + 2)};
  Dims split = {x.dims()[0], x.dims()[1]};
  Dims order = {0};
  for (int i = 0; i < axes; ++i) {
    const int64_t room = blocks[i] * stride[i] - before[i];
    cut.end[i + 2] = std::min(cut.end[i + 2], room);
    pad.before[i + 2] = before[i];
    pad.after[i + 2] = room - cut.end[i + 2];
    split.insert(split.end(), {blocks[i], stride[i]});
    order.push_back(2 * i + 3);
  }
  order.push_back(1);
  for (int i = 0; i < axes; ++i) order.push_back(2 * i + 2);

  const int64_t channels = split[1] * Product(stride);
  Dims dims = blocks;
  dims.insert(dims.begin(), {split[0], channels});
  Dims fill(axes + 2);
  fill[1] = RoundUp(channels, kFullAlignment / ByteWidth(x.dtype())) - channels;
  const Value blocked = Reshape(Pad(Slice(x, cut), pad), split);
  return Pad(Reshape(Transpose(blocked, order), dims), {.after = fill});
}

// The inverse, for a filter of these dims.
Value DepthToSpace(Value w, const Dims& dims, const Dims& stride) {
  const int axes = static_cast<int>(stride.size());
  const Dims taps = Spatial(w.dims());
  SliceOp unfill = {.end = w.dims()};
  unfill.end[1] = dims[1] * Product(stride);
  Dims split = stride;
  split.insert(split.begin(), dims[0]);
  split.push_back(dims[1]);
  split.insert(split.end(), taps.begin(), taps.end());
  Dims order = {0, axes + 1};
  Dims whole = {dims[0], dims[1]};
  for (int i = 0; i < axes; ++i) {
    order.insert(order.end(), {axes + 2 + i, 1 + i});
    whole.push_back(taps[i] * stride[i]);
  }
  const Value blocked = Transpose(Reshape(Slice(w, unfill), split), order);
  return Slice(Reshape(blocked, whole), {.end = dims});
}

// `second` is w, or for the filter's gradient dy.
Value ByPhases(const ConvOp& op, Value x, Value second, const Dims& w,
               const Dims& y) {
  Dims taps = Spatial(w);
  Dims blocks = Spatial(y);
  for (size_t i = 0; i < taps.size(); ++i) {
    taps[i] = CeilDiv(taps[i], op.stride[i]);
    blocks[i] += taps[i] - 1;
  }
  if (op.pass == ConvOp::kForward) {
    const Value filter =
        SpaceToDepth(second, Dims(taps.size()), taps, op.stride);
    return Conv(SpaceToDepth(x, op.padding, blocks, op.stride), filter,
                {.type = op.type});
  }
  const Value wide = SpaceToDepth(x, op.padding, blocks, op.stride);
  taps.insert(taps.begin(), {w[0], wide.dims()[1]});
  return DepthToSpace(ConvWgrad(wide, second, taps, {.type = op.type}), w,
                      op.stride);
}

// [N, C, ..., taps] becomes [N, taps C, ...], with zeros up to a count that
// tiles divide. `axis` is that of the taps.
Value TapsToChannels(Value x, int axis) {
  constexpr int64_t kLargestTile = 64;
  Dims order = RowMajorOrder(x.type().rank());
  order.erase(order.begin() + axis);
  order.insert(order.begin() + 1, axis);
  Dims dims = Permute(x.dims(), order);
  const int64_t channels = dims[2] *= dims[1];
  dims.erase(dims.begin() + 1);
  const int64_t multiple = std::clamp<int64_t>(
      static_cast<int64_t>(std::bit_ceil<uint64_t>(channels)),
      kFullAlignment / ByteWidth(x.dtype()), kLargestTile);
  Dims fill(dims.size());
  fill[1] = RoundUp(channels, multiple) - channels;
  return Pad(Reshape(Transpose(x, order), dims), {.after = fill});
}

// Gives each output's whole window along the last axis to the channels of one
// pixel. That copies more than `ByPhases`, but adds no tap.
Value ByWindows(const ConvOp& op, Value x, Value second, const Dims& w,
                const Dims& y) {
  const int last = x.type().rank() - 1;
  GraphBuilder& b = *x.builder();
  const Value positions = Iota(b, {{w[last], y[last]}, 1, kI64}) *
                              static_cast<double>(op.stride.back()) +
                          Iota(b, {{w[last], y[last]}, 0, kI64}) -
                          static_cast<double>(op.padding.back());
  const Value wide = TapsToChannels(Gather(x, positions, last), last);
  ConvOptions rest = op;
  rest.stride.back() = 1;
  rest.padding.back() = rest.padding_after.back() = 0;
  Dims filter = w;
  if (op.pass == ConvOp::kForward) {
    filter.push_back(1);
    return Conv(wide, TapsToChannels(Reshape(second, filter), last), rest);
  }
  filter[1] = wide.dims()[1];
  filter[last] = 1;
  const Value gradient = ConvWgrad(wide, second, filter, rest);
  filter[1] = w[1] * w[last];
  Dims split(w.begin(), w.end() - 1);
  split.insert(split.begin() + 1, w[last]);
  Dims order = RowMajorOrder(last + 1);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return Transpose(Reshape(Slice(gradient, {.end = filter}), split), order);
}

}  // namespace

absl::StatusOr<Graph> WidenChannels(const Graph& graph,
                                    const CompileOptions& options) {
  // The most times that `ByWindows` copies a pixel.
  constexpr int64_t kMostCopies = 8;
  return RewriteNodes(
      graph, [&](const Node& node, const auto& in) -> std::vector<Value> {
        const auto* conv = node.op.As<ConvOp>();
        if (conv == nullptr || conv->pass == ConvOp::kDgrad) return {};
        const auto [x, w, y] = conv->Roles(in[0].type(), in[1].type(),
                                           graph.type(node.results[0]));
        if (!IsNarrow(*conv, x, w)) return {};
        bool adds_taps = false;
        for (size_t i = 0; i < conv->stride.size(); ++i)
          adds_taps |= w.dims[2 + i] % conv->stride[i] != 0;
        if (adds_taps && w.dims.back() <= kMostCopies * conv->stride.back())
          return {ByWindows(*conv, in[0], in[1], w.dims, y.dims)};
        if (adds_taps && options.strict_numerics) return {};
        return {ByPhases(*conv, in[0], in[1], w.dims, y.dims)};
      });
}

}  // namespace sednn
