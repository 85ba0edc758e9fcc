#include "dnn/compiler/piece.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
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
Value Widened(const ConvOp& op, Value x, Value second, const Dims& w,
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

}  // namespace

absl::StatusOr<Graph> WidenChannels(const Graph& graph,
                                    const CompileOptions& options) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& in) -> std::vector<Value> {
        const auto* conv = node.op.As<ConvOp>();
        if (conv == nullptr || conv->pass == ConvOp::kDgrad) return {};
        const auto [x, w, y] = conv->Roles(in[0].type(), in[1].type(),
                                           graph.type(node.results[0]));
        if (!IsNarrow(*conv, x, w)) return {};
        for (size_t i = 0; i < conv->stride.size(); ++i) {
          if (options.strict_numerics && w.dims[2 + i] % conv->stride[i] != 0)
            return {};
        }
        return {Widened(*conv, in[0], in[1], w.dims, y.dims)};
      });
}

}  // namespace sednn
