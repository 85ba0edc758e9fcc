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

Value WideConv(const ConvOp& op, Value x, Value w, const Dims& result) {
  Dims taps = Spatial(w.dims());
  Dims blocks = Spatial(result);
  for (size_t i = 0; i < taps.size(); ++i) {
    taps[i] = CeilDiv(taps[i], op.stride[i]);
    blocks[i] += taps[i] - 1;
  }
  const Value filter = SpaceToDepth(w, Dims(taps.size()), taps, op.stride);
  return Conv(SpaceToDepth(x, op.padding, blocks, op.stride), filter,
              {.type = op.type});
}

}  // namespace

absl::StatusOr<Graph> WidenChannels(const Graph& graph,
                                    const CompileOptions& options) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& in) -> std::vector<Value> {
        const auto* conv = node.op.As<ConvOp>();
        if (conv == nullptr || conv->pass != ConvOp::kForward ||
            !IsNarrow(*conv, in[0].type(), in[1].type())) {
          return {};
        }
        for (size_t i = 0; i < conv->stride.size(); ++i) {
          if (options.strict_numerics &&
              in[1].dims()[2 + i] % conv->stride[i] != 0)
            return {};
        }
        return {
            WideConv(*conv, in[0], in[1], graph.type(node.results[0]).dims)};
      });
}

}  // namespace sednn
