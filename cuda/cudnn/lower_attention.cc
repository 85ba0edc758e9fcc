// Attention as a fixed template. cuDNN runs the pattern that it recognizes, not
// the graph as written, so no operation may be merged, dropped or reordered.
#include <algorithm>
#include <cmath>

#include "cuda/cudnn/lowering.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/attention.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

// Without a unit stride on the head size, cuDNN's heuristics crash.
absl::StatusOr<TensorDesc> Heads(OperationGraph& graph, ValueId id,
                                 bool transposed = false) {
  const int operand = graph.piece().OperandOf(id);
  if (operand == kNone) return Decline("needs its result o to be used");
  const Port* const port = &graph.piece().port(operand);
  const Dims& dims = port->type.dims;
  if (dims[3] % 8 != 0) {
    return Decline("needs a head size that is a multiple of 8, got %d",
                   dims[3]);
  }
  const int per_word = kFullAlignment / ByteWidth(port->type.dtype);
  if (port->strides[3] != 1 ||
      std::ranges::any_of(Permute(port->strides, {0, 1, 2}),
                          [&](int64_t s) { return s % per_word != 0; })) {
    return Decline("needs contiguous, aligned heads, got strides %s",
                   ToString(port->strides));
  }
  const Dims order = transposed ? Dims{0, 1, 3, 2} : RowMajorOrder(4);
  return graph.Port(id, Permute(dims, order), Permute(port->strides, order),
                    order);
}

}  // namespace

absl::Status LowerAttention(const Node& node, OperationGraph& g) {
  const Piece& piece = g.piece();
  const TensorType& query = piece.graph.type(node.operands[0]);
  const Dims order = RowMajorOrder(4);
  Dims score_dims = query.dims;
  Dims row_dims = query.dims;
  score_dims[3] = piece.graph.type(node.operands[1]).dims[2];
  row_dims[3] = 1;
  const auto scores = [&](cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return g.Virtual(type, score_dims, order);
  };
  const auto rows = [&] {
    return g.Virtual(CUDNN_DATA_FLOAT, row_dims, order);
  };

  ASSIGN_OR_RETURN(const TensorDesc q, Heads(g, node.operands[0]));
  ASSIGN_OR_RETURN(const TensorDesc kt, Heads(g, node.operands[1], true));
  ASSIGN_OR_RETURN(const TensorDesc v, Heads(g, node.operands[2]));
  ASSIGN_OR_RETURN(const TensorDesc o, Heads(g, node.results[0]));
  const TensorDesc scale = g.Parameter(node.operands[3]);
  const ValueId lse = node.results[1];
  const int lse_operand = piece.OperandOf(lse);
  if (lse_operand != kNone && piece.port(lse_operand).strides !=
                                  RowMajorStrides(piece.graph.type(lse).dims)) {
    return Decline("needs a row-major lse");
  }
  const TensorDesc stats =
      lse_operand == kNone
          ? rows()
          : g.Port(lse, row_dims, RowMajorStrides(row_dims), order);

  TensorDesc s = g.Matmul(q, kt, scores());
  s = g.Pointwise(CUDNN_POINTWISE_MUL, {s, scale}, scores());
  if (node.op.As<AttentionOp>()->causal) {
    const TensorDesc row = g.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {s},
                                       scores(CUDNN_DATA_INT32), 2);
    const TensorDesc column = g.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {s},
                                          scores(CUDNN_DATA_INT32), 3);
    const TensorDesc visible = g.Pointwise(
        CUDNN_POINTWISE_CMP_GE, {row, column}, scores(CUDNN_DATA_BOOLEAN));
    const TensorDesc hidden = g.Literal(-INFINITY);
    s = g.Pointwise(CUDNN_POINTWISE_BINARY_SELECT, {s, hidden, visible},
                    scores());
  }
  const TensorDesc max = g.Reduce(CUDNN_REDUCE_TENSOR_MAX, s, rows());
  s = g.Pointwise(CUDNN_POINTWISE_SUB, {s, max}, scores());
  s = g.Pointwise(CUDNN_POINTWISE_EXP, {s}, scores());
  const TensorDesc sum = g.Reduce(CUDNN_REDUCE_TENSOR_ADD, s, rows());
  const TensorDesc log = g.Pointwise(CUDNN_POINTWISE_LOG, {sum}, rows());
  g.Pointwise(CUDNN_POINTWISE_ADD, {max, log}, stats);
  s = g.Pointwise(CUDNN_POINTWISE_DIV, {s, sum},
                  scores(ToCudnnType(query.dtype)));
  g.Matmul(s, v, o);
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
