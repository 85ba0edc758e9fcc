#include "cuda/codegen/lines/line_scheme.h"

#include <utility>

#include "dnn/compiler/piece/anchor_view.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {

bool LineScheme::Fuses(const Graph&, const Node& anchor, int place,
                       const Node& node) const {
  return Takes(anchor.op) && place == 0 && node.op.kind() < OpKind::kReduction;
}

absl::StatusOr<std::vector<Plan>> LineScheme::Plans(const Piece& piece) const {
  if (!Takes(piece.Head().op)) return std::vector<Plan>();
  RETURN_IF_ERROR(Emit(piece, PlanWith()).status());
  return std::vector{PlanWith()};
}

std::optional<Plan> LineScheme::PlainPlan(const Piece& piece) const {
  return Takes(piece.Head().op) ? std::optional(PlanWith()) : std::nullopt;
}

absl::StatusOr<KernelSources> LineScheme::Emit(const Piece& piece,
                                               const Plan&) const {
  const Node& anchor = piece.Head();
  if (!Takes(anchor.op)) return Decline("has no such plan");
  ASSIGN_OR_RETURN(const AnchorView view, AnchorView::Of(piece));
  for (const Port& output : piece.graph.outputs()) {
    if (piece.graph.producer(output.value) != &anchor)
      return Decline("stores only the results of %s", anchor.op.name());
  }
  for (const Node* node : view.prologue(0)) {
    if (!Fuses(piece.graph, anchor, 0, *node))
      return Decline("does not fuse %s before %s", node->op.name(),
                     anchor.op.name());
  }
  return EmitLines(piece);
}

Lines::Lines(const Piece& piece, int64_t axis)
    : operand_(piece.Head().operands[0]),
      axis_(axis),
      others_(piece.graph.type(operand_).dims),
      length_(std::exchange(others_[axis], 1)) {
  const Dims& dims = piece.graph.type(operand_).dims;
  // Outputs first: the caches make up for scattered loads, but not for stores.
  std::vector<Port> ports = piece.graph.ports();
  std::ranges::reverse(ports);
  const auto whole = std::ranges::find(
      ports, dims, [](const Port& port) { return port.type.dims; });
  order_ = OrderOf(
      dims, whole == ports.end() ? RowMajorStrides(dims) : whole->strides);
  for (const int64_t each : order_) {
    if (dims[each] > 1) are_contiguous_ = each == axis;
  }
}

Index Lines::IndexOf(Emitter& e, const Affine& row,
                     const Affine& position) const {
  Index index = e.Split(row, others_, order_);
  index[axis_] = position;
  return index;
}

std::string Lines::Element(Emitter& e, const Affine& row,
                           const Affine& position) const {
  const Lanes x = e.Evaluate(operand_, IndexOf(e, row, position));
  return absl::StrCat("Round<", StoredType(e.graph().type(operand_).dtype),
                      ">(", x.name, ")");
}

}  // namespace sednn::gpu
