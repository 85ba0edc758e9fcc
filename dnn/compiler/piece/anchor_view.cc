#include "dnn/compiler/piece/anchor_view.h"

#include <algorithm>
#include <set>

#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

// Nodes lie in one array, so the set is in the graph's order.
void AddProducers(const Graph& graph, ValueId id,
                  std::set<const Node*>& nodes) {
  const Node* node = graph.producer(id);
  if (node == nullptr || node->op.kind() == OpKind::kConstant ||
      !nodes.insert(node).second)
    return;
  for (const ValueId operand : node->operands)
    AddProducers(graph, operand, nodes);
}

}  // namespace

std::string_view AnchorView::Link::name() const { return PlainName(node->op); }

absl::StatusOr<AnchorView> AnchorView::Of(const Piece& piece) {
  AnchorView view(piece);
  std::set<const Node*> before;
  for (const ValueId operand : view.anchor_->operands) {
    std::set<const Node*> prologue;
    AddProducers(piece.graph, operand, prologue);
    view.prologues_.emplace_back(prologue.begin(), prologue.end());
    before.merge(prologue);
  }
  for (const Node* node : piece.Work()) {
    if (node == view.anchor_) continue;
    if (node->op.kind() == OpKind::kAnchor) {
      return Decline("does not fuse %s with another %s",
                     view.anchor_->op.name(), node->op.name());
    }
    if (!before.contains(node)) view.epilogue_.push_back(node);
  }
  return view;
}

absl::Status AnchorView::CheckPointwise() const {
  const std::string_view name = anchor_->op.name();
  for (const std::vector<const Node*>& prologue : prologues_) {
    if (!prologue.empty())
      return Decline("does not fuse %s before %s", prologue.back()->op.name(),
                     name);
  }
  const Dims& dims = graph_.type(anchor_->results[0]).dims;
  for (const Node* node : epilogue_) {
    if (node->op.kind() != OpKind::kPointwise)
      return Decline("does not fuse %s after %s", node->op.name(), name);
    if (graph_.type(node->results[0]).dims != dims)
      return Decline("does not fuse %s of another shape after %s",
                     node->op.name(), name);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<AnchorView::Link>> AnchorView::AsChain() const {
  RETURN_IF_ERROR(CheckPointwise());
  std::vector<Link> links;
  ValueId carried = anchor_->results[0];
  for (const Node* node : epilogue_) {
    const std::vector<ValueId>& operands = node->operands;
    const ValueInfo& value = graph_.value(carried);
    if (operands.size() > 2 || std::ranges::count(operands, carried) != 1 ||
        value.users.size() != 1) {
      return Decline(
          "fuses only a chain of unary and binary ops after %s, which %s "
          "breaks",
          anchor_->op.name(), node->op.name());
    }
    if (value.is_output)
      return Decline("does not store the operand of a fused %s",
                     node->op.name());
    Link& link = links.emplace_back(Link{node});
    if (operands.size() == 2) link.other = operands[operands[0] == carried];
    carried = node->results[0];
  }
  return links;
}

}  // namespace sednn
