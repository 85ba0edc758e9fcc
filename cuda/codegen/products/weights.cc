#include "cuda/codegen/products/weights.h"

#include <algorithm>
#include <ranges>

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"

namespace sednn::gpu::products {
namespace {

bool IsAffine(const Op& op) {
  return op.name() == "mul" || op.name() == "add" || op.name() == "sub";
}

// The port that `id` only shows or converts, if there is one.
ValueId StoredAs(const Graph& graph, ValueId id) {
  for (const Node* node; (node = graph.producer(id)); id = node->operands[0]) {
    if (node->op.kind() != OpKind::kView && !node->op.As<ConvertOp>())
      return kNone;
  }
  return id;
}

// Extends `path` to a port that has as many elements as `id`, and gives that.
ValueId FindWeights(const Graph& graph, ValueId id,
                    std::vector<std::pair<const Node*, int>>& path) {
  const Node* const node = graph.producer(id);
  if (node == nullptr) return id;
  if (!DecodesWeights(graph, *node)) return kNone;
  const int sides =
      node->op.name() == "sub" ? 1 : static_cast<int>(node->operands.size());
  for (int side = 0; side < sides; ++side) {
    const ValueId operand = node->operands[side];
    if (graph.type(operand).elements() != graph.type(id).elements()) continue;
    path.emplace_back(node, side);
    if (const ValueId found = FindWeights(graph, operand, path); found != kNone)
      return found;
    path.pop_back();
  }
  return kNone;
}

}  // namespace

bool DecodesWeights(const Graph& graph, const Node& node) {
  if (node.op.As<ReshapeOp>() || node.op.As<TransposeOp>()) return true;
  const DType dtype = graph.type(node.results[0]).dtype;
  return (node.op.As<ConvertOp>() || IsAffine(node.op)) &&
         (dtype == kBF16 || dtype == kF16 || dtype == kF32);
}

absl::StatusOr<StoredWeights> StoredWeights::Of(const Piece& piece, ValueId b) {
  const Graph& graph = piece.graph;
  StoredWeights w = {};
  const ValueId stored = FindWeights(graph, b, w.path);
  if (stored == kNone)
    return Decline("does not decode its weights in this way");
  w.operand = piece.OperandOf(stored);
  w.dtype = graph.type(stored).dtype;
  const TensorType& type = graph.type(b);
  if (w.dtype != type.dtype &&
      std::ranges::count(std::array{kI8, kU8, kI4, kF8E4M3, kF8E5M2, kF4E2M1},
                         w.dtype) == 0)
    return Decline("does not decode weights of %v", w.dtype);

  std::optional<Dims> strides = piece.port(w.operand).strides;
  for (const auto& [node, side] : std::views::reverse(w.path)) {
    if (const auto* transpose = node->op.As<TransposeOp>()) {
      strides = Permute(*strides, transpose->order);
    } else {
      strides = ReshapeStrides(graph.type(node->operands[side]).dims, *strides,
                               graph.type(node->results[0]).dims);
    }
    if (!strides) break;
  }
  if (!strides || strides->end()[-2] != 1 || strides->back() % w.lanes() != 0 ||
      type.dims.end()[-2] % w.lanes() != 0 ||
      piece.alignments[w.operand] < kFullAlignment)
    return Decline(
        "needs each column of the weights in whole, aligned 16-byte words");
  w.pitch_bytes = BytesOf(w.dtype, strides->back());
  return w;
}

// The whole path is one product and one sum, which are folded from the end.
void StoredWeights::WriteScale(Emitter& e, Index index) const {
  if (path.empty()) return;
  const Graph& graph = e.graph();
  const DType element = graph.type(path[0].first->results[0]).dtype;
  std::string scale = "1.f";
  std::string offset = "-0.f";
  bool scaled = false;
  bool shifted = false;
  bool exact = true;  // Both are numbers of the element's type.
  for (const auto& [node, side] : path) {
    if (node->op.kind() == OpKind::kView) {
      index = e.BeforeView(*node, index);
      continue;
    }
    if (IsAffine(node->op)) {
      const ValueId other = node->operands[1 - side];
      const Lanes value =
          e.Evaluate(other, Broadcasted(index, graph.type(other).dims));
      e.RequireUniform(!value.varies);
      const ValueId stored = StoredAs(graph, other);
      const bool multiplies = node->op.name() == "mul";
      exact &= !scaled && (multiplies || !shifted) &&
               graph.type(stored == kNone ? other : stored).dtype == element;
      if (multiplies) {
        absl::StrAppend(&scale, " * ", value.name);
      } else {
        absl::StrAppend(&offset, node->op.name() == "add" ? " + " : " - ",
                        scale, " * ", value.name);
      }
      (multiplies ? scaled : shifted) = true;
    }
    index = Broadcasted(index, graph.type(node->operands[side]).dims);
  }
  if (scaled || shifted)
    e.Line("products::ScaleWeights<Element, ", exact, ">(pairs, ", scale, ", ",
           offset, ");");
}

}  // namespace sednn::gpu::products
