#include "cuda/cudnn/forms.h"

#include <algorithm>

#include "dnn/compiler/piece/anchor_view.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr std::string_view kFusions[] = {
    // Quantized, with scales and the largest magnitude.
    "conv",
    "mul(mul(conv, s), s)",
    "v = mul(mul(conv, s), s); mul(v, s); reduce_amax(v)",
    "relu(add(mul(conv, c), c))",
    "matmul",
    "mul(mul(matmul, s), s)",
    "v = mul(mul(matmul, s), s); mul(v, s); reduce_amax(v)",
    "matmul(convert, _)",
    "matmul(_, convert)",
    "matmul(_, block_dequantize)",
    "matmul(block_dequantize, block_dequantize)",

    "mul(swish(matmul(_1, _)), matmul(_1, _))",

    // The parts of a batch norm, in the convolutions around it.
    "y = conv; genstats(y)",
    "y = conv(relu(add(mul(t, c), c)), _); genstats(y)",
    "conv_wgrad(relu(add(mul(t, c), c)), _)",
    "relu_backward(conv_dgrad, t)",
    ("d = relu_backward(conv_dgrad, batch_norm_apply(_1, _2, _, _3, _4));"
     "dbn_weight(d, _1, _2, _3, _4)"),

    "relu(batch_norm)",
    "relu(add(batch_norm, t))",
    "y = relu(batch_norm); convert(cmp_gt(y, 0))",
    "y = relu(add(batch_norm, t)); convert(cmp_gt(y, 0))",
    "batch_norm_backward(select(t, t, 0), _, _, _, _)",
    ("batch_norm_backward(relu_backward(t, batch_norm_apply(_1, _2, _, _3, "
     "_4)),"
     "_1, _2, _3, _4)"),

    "reduce_sum(convert)",
    "relu(add(t, t))",
};

// An epilogue is [add a tensor] [add a bias] [activation] [multiply by a
// tensor].
enum class Slot : uint8_t { kResidual, kBias, kActivation, kGate };

std::optional<Slot> SlotOf(const Graph& graph, const Node& head,
                           const AnchorView::Link& link) {
  const std::string_view name = link.name();
  const bool is_matmul = head.op.As<MatmulOp>() != nullptr;
  if (name == "relu" ||
      (is_matmul &&
       (name == "gelu" || name == "gelu_approx_tanh" || name == "swish"))) {
    return Slot::kActivation;
  }
  if (link.other == kNone || graph.type(link.other).elements() == 1) return {};
  const bool whole =
      graph.type(link.other).dims == graph.type(head.results[0]).dims;
  if (name == "add") return whole ? Slot::kResidual : Slot::kBias;
  if (name == "mul" && whole && is_matmul) return Slot::kGate;
  return {};
}

// Puts the residual before the bias, as cuDNN's precompiled engines need.
absl::Status OrderEpilogue(const Graph& graph, const Node& head,
                           const std::vector<AnchorView::Link>& links,
                           std::vector<Node>& nodes) {
  const DType dtype = graph.type(head.results[0]).dtype;
  if ((head.op.name() != "conv" && head.op.name() != "matmul") ||
      dtype == kF64 || graph.type(head.operands[0]).dtype != dtype) {
    return Decline("does not fuse this after %s", head.op.name());
  }
  std::map<Slot, size_t> places;
  for (size_t i = 0; i < links.size(); ++i) {
    const std::string_view name = links[i].name();
    const std::optional<Slot> slot = SlotOf(graph, head, links[i]);
    if (!slot) return Decline("does not fuse this %s", name);
    // Only the two additions commute.
    const bool in_order = places.empty() || places.rbegin()->first <=
                                                std::max(*slot, Slot::kBias);
    if (!in_order || !places.emplace(*slot, i).second) {
      return Decline("does not fuse %s in this place", name);
    }
  }
  if (places.contains(Slot::kBias) && places.contains(Slot::kResidual) &&
      places[Slot::kBias] == 0) {
    nodes[1].operands = {nodes[0].results[0], links[1].other};
    nodes[2].operands = {nodes[1].results[0], links[0].other};
  }
  return absl::OkStatus();
}

// Of the values between a fusion's ops, it stores only a masked gradient, and
// one that statistics or a mask are taken from.
absl::Status CheckInnerValues(const Piece& piece) {
  const Graph& graph = piece.graph;
  for (const Node* node : piece.Work()) {
    const std::string_view name = PlainName(node->op);
    if (name == "genstats" || name == "dbn_weight" || name == "cmp_gt")
      continue;
    for (const ValueId id : node->operands) {
      const Node* producer = graph.producer(id);
      if (producer != nullptr && graph.value(id).is_output &&
          PlainName(producer->op) != "select") {
        return Decline("does not store the operand of a fused %s", name);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Span<const Pattern> Fusions() {
  static const auto* const patterns =
      new std::vector<Pattern>(std::begin(kFusions), std::end(kFusions));
  return *patterns;
}

absl::StatusOr<std::vector<Node>> NodesToLower(const Piece& piece) {
  std::vector<Node> nodes;
  for (const Node* node : piece.Work()) nodes.push_back(*node);
  const Node& head = piece.Head();
  if (std::ranges::any_of(Fusions(),
                          [&](const Pattern& p) { return p.Covers(piece); })) {
    RETURN_IF_ERROR(CheckInnerValues(piece));
    return nodes;
  }
  if (head.op.kind() < OpKind::kReduction) return Decline("has no such fusion");
  ASSIGN_OR_RETURN(const AnchorView view, AnchorView::Of(piece));
  ASSIGN_OR_RETURN(const auto links, view.AsChain());
  if (!links.empty())
    RETURN_IF_ERROR(OrderEpilogue(piece.graph, head, links, nodes));
  return nodes;
}

}  // namespace sednn::gpu::cudnn
