#include "cuda/cudnn/lower/lowering.h"

#include <algorithm>

#include "cuda/cudnn/forms.h"
#include "dnn/compiler/engine.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr std::pair<std::string_view, cudnnPointwiseMode_t> kPointwiseModes[] =
    {
        {"add", CUDNN_POINTWISE_ADD},
        {"mul", CUDNN_POINTWISE_MUL},
        {"cmp_gt", CUDNN_POINTWISE_CMP_GT},
        {"relu", CUDNN_POINTWISE_RELU_FWD},
        {"relu_backward", CUDNN_POINTWISE_RELU_BWD},
        {"gelu", CUDNN_POINTWISE_GELU_FWD},
        {"gelu_approx_tanh", CUDNN_POINTWISE_GELU_APPROX_TANH_FWD},
        {"swish", CUDNN_POINTWISE_SWISH_FWD},
        // The one select that is lowered applies a mask.
        {"select", CUDNN_POINTWISE_MUL},
};

constexpr std::pair<std::string_view, cudnnReduceTensorOp_t> kReduceModes[] = {
    {"reduce_sum", CUDNN_REDUCE_TENSOR_ADD},
    {"reduce_amax", CUDNN_REDUCE_TENSOR_AMAX},
};

template <typename Mode, size_t N>
absl::StatusOr<Mode> ModeOf(
    const Op& op, const std::pair<std::string_view, Mode> (&modes)[N]) {
  for (const auto& [name, mode] : modes) {
    if (name == PlainName(op)) return mode;
  }
  return Decline("does not take %s", PlainName(op));
}

std::vector<cudnnFraction_t> Fractions(const Dims& numbers) {
  std::vector<cudnnFraction_t> fractions;
  fractions.reserve(numbers.size());
  for (const int64_t number : numbers) fractions.push_back({number, 1});
  return fractions;
}

absl::StatusOr<ResampleDesc> SettingsOf(const Pooling& op) {
  if (op.window.size() != 2 || op.padding != op.padding_after) {
    return Decline("pools over two axes, with symmetric padding");
  }
  return ResampleDesc()
      .Set(kResampleMode, !op.average ? CUDNN_RESAMPLE_MAXPOOL
                          : op.include_padding
                              ? CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING
                              : CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING)
      .Set(kResamplePadding, op.average ? CUDNN_ZERO_PAD : CUDNN_NEG_INF_PAD)
      .Set(kResampleType, CUDNN_DATA_FLOAT)
      .Set(kResampleNan, CUDNN_PROPAGATE_NAN)
      .Set(kResampleRank, 2)
      .SetAll(kResampleWindow, Fractions(op.window))
      .SetAll(kResampleStrides, Fractions(op.stride))
      .SetAll(kResampleBefore, Fractions(op.padding))
      .SetAll(kResampleAfter, Fractions(op.padding_after));
}

absl::Status CheckPorts(const Piece& piece) {
  if (std::ranges::min(piece.alignments) < kFullAlignment) {
    return Decline("needs 16-byte alignment");
  }
  for (const Port& port : piece.graph.ports()) {
    const DType dtype = port.type.dtype;
    if (port.bytes() * 8 / BitWidth(dtype) > INT32_MAX) {
      return Decline("takes tensors below 2^31 elements");
    }
    const bool lone_conv =
        piece.Work().size() == 1 && piece.Head().op.As<ConvOp>();
    if (dtype == kBool || dtype == kU8 || dtype == kI64 ||
        (dtype == kF64 && !lone_conv)) {
      return Decline("has no %v %s", dtype, piece.Head().op.name());
    }
  }
  return absl::OkStatus();
}

// Fused, the first two may drop a NaN, a select keeps one that it masks, and a
// ReLU's mask takes one for positive.
bool TreatsNanOtherwise(const Piece& piece) {
  return std::ranges::any_of(piece.OpNames(), [](std::string_view name) {
    return name == "reduce_amax" || name == "relu_backward" ||
           name == "select" || name == "cmp_gt";
  });
}

template <typename... Ops>
absl::Status LowerAmong(const Node& node, Tensors& t) {
  absl::Status status = Decline("does not take %s", node.op.name());
  const auto lower = [&](const auto* op) {
    if (op != nullptr) status = Lower(*op, node, t);
  };
  (lower(node.op.As<Ops>()), ...);
  return status;
}

}  // namespace

absl::Status Lower(const PointwiseOp&, const Node& node, Tensors& t) {
  ASSIGN_OR_RETURN(const auto mode, ModeOf(node.op, kPointwiseModes));
  std::vector<ValueId> operands = node.operands;
  if (node.op.name() == "select") operands = {operands[1], operands[0]};
  if (!IsFloat(t.type(operands[0]).dtype)) return Decline("fuses only floats");
  const Dims whole = t.Framed(t.type(node.results[0]).dims);
  // What is computed here, or else is not broadcast, must come first.
  const auto rank = [&](ValueId id) {
    return std::pair(t.IsInner(id), t.type(id).elements());
  };
  if ((node.op.name() == "add" || node.op.name() == "mul") &&
      rank(operands[0]) < rank(operands[1])) {
    std::swap(operands[0], operands[1]);
  }
  std::vector<TensorDesc> in;
  for (const ValueId id : operands) {
    const Dims dims = t.Framed(t.type(id).dims);
    if (dims != whole && Product(dims) != dims[t.channel_axis()]) {
      return Decline("broadcasts only a scalar, or a value per channel");
    }
    in.push_back(t.In(id));
  }
  if (mode == CUDNN_POINTWISE_CMP_GT &&
      t.type(t.SinkOf(node.results[0])).dtype != kB1) {
    return Decline("writes a mask only as b1");
  }
  t.graph().Pointwise(mode, in, t.Out(node.results[0]));
  return absl::OkStatus();
}

absl::Status Lower(const ReduceOp& op, const Node& node, Tensors& t) {
  const bool alone = t.graph().piece().Head().results == node.results;
  if (alone &&
      (node.op.name().ends_with("max") || node.op.name() == "reduce_min")) {
    return Decline("its %s drops NaN", node.op.name());
  }
  ASSIGN_OR_RETURN(const auto mode, ModeOf(node.op, kReduceModes));
  const TensorType& x = t.type(node.operands[0]);
  Dims kept = x.dims;
  for (const int64_t axis : op.axes) kept[axis] = 1;
  kept = t.Framed(kept);
  const int64_t channels = t.Framed(x.dims)[t.channel_axis()];
  if (x.rank() < 2 ||
      (Product(kept) != 1 && (!alone || kept != t.PerChannel(channels))) ||
      Product(kept) == x.elements() ||
      t.type(t.SinkOf(node.results[0])).dtype != kF32) {
    return Decline("reduces to one f32, or alone to one per channel");
  }
  const TensorDesc in = t.In(node.operands[0]);
  t.graph().Reduce(mode, in, t.Out(node.results[0], kept));
  return absl::OkStatus();
}

absl::Status Lower(const PoolOp& op, const Node& node, Tensors& t) {
  if (!op.average)
    return Decline("its max pooling drops NaN, even when asked to keep it");
  ASSIGN_OR_RETURN(const ResampleDesc settings, SettingsOf(op));
  t.graph().Add(ResampleOpDesc()
                    .Set(kResampleOpSettings, settings)
                    .Set(kResampleOpX, t.In(node.operands[0]))
                    .Set(kResampleOpY, t.Out(node.results[0])));
  return absl::OkStatus();
}

absl::Status Lower(const PoolBackwardOp& op, const Node& node, Tensors& t) {
  ASSIGN_OR_RETURN(const ResampleDesc settings, SettingsOf(op));
  const ResampleGradOpDesc operation;
  if (!op.average) {
    if (t.type(node.operands[1]).dtype != kI8)
      return Decline("needs i8 indices");
    operation.Set(kResampleGradOpIndices, t.In(node.operands[1]));
  }
  t.graph().Add(operation.Set(kResampleGradOpSettings, settings)
                    .Set(kResampleGradOpDy, t.In(node.operands[0]))
                    .Set(kResampleGradOpDx, t.Out(node.results[0])));
  return absl::OkStatus();
}

absl::Status Lower(OperationGraph& graph) {
  const Piece& piece = graph.piece();
  ASSIGN_OR_RETURN(const std::vector<Node> nodes, NodesToLower(piece));
  if (piece.Head().op.As<AttentionOp>()) return LowerAttention(graph);
  if (piece.strict_numerics && TreatsNanOtherwise(piece))
    return Decline("has its own rule for NaN, which strict numerics bar");
  RETURN_IF_ERROR(CheckPorts(piece));
  Tensors t(graph);
  for (const Node& node : nodes) {
    t.StartNode();
    if (node.op.As<ConvertOp>()) {
      t.Convert(node);
    } else {
      graph.Fail(
          LowerAmong<PointwiseOp, ReduceOp, PoolOp, PoolBackwardOp, ConvOp,
                     MatmulOp, GroupedMatmulOp, BlockDequantizeOp, NormOp,
                     NormBackwardOp, PeerBatchNormOp, BatchNormApplyOp,
                     GenstatsOp, BnFinalizeOp, DbnWeightOp>(node, t));
    }
    RETURN_IF_ERROR(graph.status());
  }
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
