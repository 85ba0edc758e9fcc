#include "dnn/compiler/piece/gemm_view.h"

#include <algorithm>

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// Folds a port, broadcast to `dims` and permuted by `order`, into three axes.
absl::StatusOr<GemmView::Strides> Fold(const Piece& piece, ValueId id,
                                       const Dims& dims, const Dims& order,
                                       const Dims& to) {
  const int operand = piece.OperandOf(id);
  if (operand == kNone || piece.port(operand).role == Role::kScalar) {
    return Decline("takes no scalar in its epilogue");
  }
  const Port& port = piece.port(operand);
  const Dims strides = BroadcastStrides(port.type.dims, port.strides,
                                        static_cast<int>(dims.size()));
  const std::optional<Dims> folded =
      ReshapeStrides(Permute(dims, order), Permute(strides, order), to);
  if (!folded)
    return Decline("the axes of %v do not fold into three", port.type);
  return GemmView::Strides{(*folded)[0], (*folded)[1], (*folded)[2]};
}

// `order` puts the result's n axis last.
absl::Status FoldEpilogue(const Piece& piece, const AnchorView& fused,
                          const Dims& order, GemmView& view) {
  const Graph& graph = piece.graph;
  std::vector<ValueId> values;
  for (const Port& output : graph.outputs()) values.push_back(output.value);
  for (const Node* node : fused.epilogue()) {
    for (const ValueId id : node->operands) {
      const Node* producer = graph.producer(id);
      if (producer == nullptr || producer->op.kind() == OpKind::kConstant)
        values.push_back(id);
    }
  }
  for (const ValueId id : values) {
    ASSIGN_OR_RETURN(view.epilogue[id],
                     Fold(piece, id, graph.type(fused.anchor().results[0]).dims,
                          order, {view.batch, view.m, view.n}));
  }
  return absl::OkStatus();
}

absl::StatusOr<GemmView> ViewMatmul(const Piece& piece, const AnchorView& fused,
                                    bool merge_batch) {
  const ValueId a = fused.anchor().operands[0];
  const ValueId b = fused.anchor().operands[1];
  const Dims& c = piece.graph.type(fused.anchor().results[0]).dims;
  const Dims order = RowMajorOrder(static_cast<int>(c.size()));
  GemmView view = {.m = c.end()[-2],
                   .n = c.back(),
                   .k = piece.graph.type(a).dims.back(),
                   .a_value = a,
                   .b_value = b};
  const int64_t batch = Product(c) / view.m / view.n;
  (merge_batch ? view.m : view.batch) *= batch;

  Dims a_dims = c;
  Dims b_dims = c;
  a_dims.back() = b_dims.end()[-2] = view.k;
  ASSIGN_OR_RETURN(view.a,
                   Fold(piece, a, a_dims, order, {view.batch, view.m, view.k}));
  ASSIGN_OR_RETURN(view.b,
                   Fold(piece, b, b_dims, order, {batch, view.k, view.n}));
  if (merge_batch && view.b.batch != 0) return Decline("b has a batch");
  RETURN_IF_ERROR(FoldEpilogue(piece, fused, order, view));
  return view;
}

// Channels-last, each tensor is a matrix with a column per channel. Then y is
// x w', dx is dy w, and dw is dy' x.
absl::StatusOr<GemmView> ViewConv(const Piece& piece, const AnchorView& fused,
                                  const ConvOp& op) {
  const Node& node = fused.anchor();
  const auto [x, w, y] =
      op.Roles(node.operands[0], node.operands[1], node.results[0]);
  const Dims& filter = piece.graph.type(w).dims;
  const Dims zeros(op.padding.size());
  if (Product(Spatial(filter)) != 1 || op.stride != Dims(zeros.size(), 1) ||
      op.padding != zeros || op.padding_after != zeros || op.groups != 1) {
    return Decline(
        "takes only convolutions that are products: 1x1, stride 1, no padding");
  }
  const Dims order = ChannelsLastOrder(static_cast<int>(filter.size()));
  const auto matrix =
      [&](ValueId id, bool transposed) -> absl::StatusOr<GemmView::Strides> {
    const Dims& dims = piece.graph.type(id).dims;
    ASSIGN_OR_RETURN(
        GemmView::Strides strides,
        Fold(piece, id, dims, order, {1, Product(dims) / dims[1], dims[1]}));
    if (transposed) std::swap(strides.row, strides.column);
    return strides;
  };
  const bool forward = op.pass == ConvOp::kForward;
  const bool wgrad = op.pass == ConvOp::kWgrad;
  const TensorType& result = piece.graph.type(node.results[0]);
  GemmView view = {.m = result.elements() / result.dims[1],
                   .n = result.dims[1],
                   .a_value = forward ? x : y,
                   .b_value = wgrad ? x : w};
  view.k = piece.graph.type(view.a_value).elements() / view.m;
  ASSIGN_OR_RETURN(view.a, matrix(view.a_value, wgrad));
  ASSIGN_OR_RETURN(view.b, matrix(view.b_value, forward));
  RETURN_IF_ERROR(FoldEpilogue(piece, fused, order, view));
  return view;
}

}  // namespace

absl::StatusOr<GemmView> GemmView::Of(const Piece& piece,
                                      const AnchorView& fused) {
  const Op& op = fused.anchor().op;
  if (!op.As<ConvOp>() && !op.As<MatmulOp>())
    return Decline("takes only products");
  RETURN_IF_ERROR(fused.CheckPointwise());
  if (const auto* conv = op.As<ConvOp>()) return ViewConv(piece, fused, *conv);
  auto merged = ViewMatmul(piece, fused, /*merge_batch=*/true);
  return merged.ok() ? merged : ViewMatmul(piece, fused, /*merge_batch=*/false);
}

}  // namespace sednn
