#include "cuda/cudnn/lowering.h"

#include <algorithm>

#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

std::vector<cudnnFraction_t> Fractions(const Dims& numbers) {
  std::vector<cudnnFraction_t> fractions;
  fractions.reserve(numbers.size());
  for (const int64_t number : numbers) fractions.push_back({number, 1});
  return fractions;
}

absl::Status LowerPool(const Node& node, const PoolOp& op,
                       OperationGraph& graph) {
  if (op.window.size() != 2 || op.padding != op.padding_after) {
    return Decline("pools over two axes, with symmetric padding");
  }
  const Dims order = ChannelsLastOrder(4);
  ASSIGN_OR_RETURN(const TensorDesc x,
                   DensePort(graph, node.operands[0], order));
  ASSIGN_OR_RETURN(const TensorDesc y,
                   DensePort(graph, node.results[0], order));
  const ResampleDesc settings;
  settings
      .Set(kResampleMode, op.average ? CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING
                                     : CUDNN_RESAMPLE_MAXPOOL)
      .Set(kResamplePadding, op.average ? CUDNN_ZERO_PAD : CUDNN_NEG_INF_PAD)
      .Set(kResampleType, CUDNN_DATA_FLOAT)
      .Set(kResampleNan, CUDNN_PROPAGATE_NAN)
      .Set(kResampleRank, 2)
      .SetAll(kResampleWindow, Fractions(op.window))
      .SetAll(kResampleStrides, Fractions(op.stride))
      .SetAll(kResampleBefore, Fractions(op.padding))
      .SetAll(kResampleAfter, Fractions(op.padding_after));
  graph.Add(ResampleOpDesc()
                .Set(kResampleOpSettings, settings)
                .Set(kResampleOpX, x)
                .Set(kResampleOpY, y));
  return absl::OkStatus();
}

// Every tensor is a dense matrix [rows, columns, 1, 1].
absl::Status LowerRowNorm(const Node& node, const RowNormOp& op,
                          OperationGraph& graph) {
  const Piece& piece = graph.piece();
  const TensorType& x = piece.graph.type(node.operands[0]);
  const TensorType& scale = piece.graph.type(node.operands[1]);
  const int64_t columns = scale.elements();
  const int64_t rows = x.elements() / columns;
  const bool training = piece.graph.outputs().size() > 1;
  if (rows == 1 && columns == 1) return Decline("needs more than one element");
  if ((scale.dtype != x.dtype && scale.dtype != kF32) ||
      (op.centered && piece.graph.type(node.operands[2]) != scale)) {
    return Decline("needs scale and bias of one type: f32 or that of x");
  }

  const NormOpDesc norm;
  const auto set = [&](Attribute<kNormOp, TensorDesc> attribute, ValueId id,
                       Dims dims) -> absl::Status {
    ASSIGN_OR_RETURN(const Port* const port, MemoryPort(piece, id));
    if (port->strides != RowMajorStrides(port->type.dims)) {
      return Decline("needs %v row-major", port->type);
    }
    dims.resize(4, 1);
    norm.Set(attribute,
             graph.Port(id, dims, RowMajorStrides(dims), RowMajorOrder(4)));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(set(kNormOpX, node.operands[0], {rows, columns}));
  RETURN_IF_ERROR(set(kNormOpScale, node.operands[1], {1, columns}));
  RETURN_IF_ERROR(set(kNormOpY, node.results[0], {rows, columns}));
  if (op.centered) {
    RETURN_IF_ERROR(set(kNormOpBias, node.operands[2], {1, columns}));
    if (training) RETURN_IF_ERROR(set(kNormOpMean, node.results[1], {rows}));
  }
  if (training)
    RETURN_IF_ERROR(set(kNormOpInvStd, node.results.back(), {rows}));
  ASSIGN_OR_RETURN(const TensorDesc epsilon,
                   graph.Parameter(node.operands.back()));
  graph.Add(
      norm.Set(kNormOpEpsilon, epsilon)
          .Set(kNormOpMode, op.centered ? CUDNN_LAYER_NORM : CUDNN_RMS_NORM)
          .Set(kNormOpPhase,
               training ? CUDNN_NORM_FWD_TRAINING : CUDNN_NORM_FWD_INFERENCE));
  return absl::OkStatus();
}

absl::Status CheckPorts(const Piece& piece) {
  if (std::ranges::min(piece.alignments) < kFullAlignment) {
    return Decline("needs 16-byte alignment");
  }
  for (const Port& port : piece.graph.ports()) {
    if (port.bytes() / ByteWidth(port.type.dtype) > INT32_MAX) {
      return Decline("takes tensors below 2^31 elements");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const Port*> MemoryPort(const Piece& piece, ValueId id) {
  const int operand = piece.OperandOf(id);
  if (operand == kNone || piece.port(operand).role == Role::kScalar) {
    return Decline("needs every tensor in memory, unused results too");
  }
  return &piece.port(operand);
}

absl::StatusOr<TensorDesc> DensePort(OperationGraph& graph, ValueId id,
                                     const Dims& order) {
  ASSIGN_OR_RETURN(const Port* const port, MemoryPort(graph.piece(), id));
  Dims dims = port->type.dims;
  dims.insert(dims.begin(), order.size() - dims.size(), 1);
  const Dims strides = DenseStrides(dims, order);
  if (strides != BroadcastStrides(port->type.dims, port->strides,
                                  static_cast<int>(dims.size()))) {
    return Decline("needs %v dense and channels-last", port->type);
  }
  return graph.Port(id, dims, strides, order);
}

absl::Status Lower(OperationGraph& graph) {
  const Piece& piece = graph.piece();
  const std::optional<Chain> chain = Chain::Of(piece);
  const Node& head = *piece.Work()[0];
  const Op& op = head.op;
  if (!chain || (op.kind() != OpKind::kAnchor && !op.As<RowNormOp>())) {
    return Decline(
        "takes convolutions, products, attention, norms and pooling");
  }
  RETURN_IF_ERROR(CheckPorts(piece));
  if (op.As<ConvOp>()) return LowerConv(*chain, graph);
  if (piece.graph.type(head.results[0]).dtype == kF64) {
    return Decline("has no f64 %s", op.name());
  }
  if (op.As<MatmulOp>()) return LowerMatmul(*chain, graph);
  if (!chain->links.empty())
    return Decline("fuses nothing after %s", op.name());
  if (op.As<AttentionOp>()) return LowerAttention(head, graph);
  if (const auto* pool = op.As<PoolOp>()) return LowerPool(head, *pool, graph);
  if (const auto* norm = op.As<RowNormOp>()) {
    return LowerRowNorm(head, *norm, graph);
  }
  return Decline("does not take %s", op.name());
}

}  // namespace sednn::gpu::cudnn
