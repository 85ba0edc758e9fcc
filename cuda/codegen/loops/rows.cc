#include "cuda/codegen/loops/rows.h"

#include <algorithm>
#include <ranges>

#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/reduce.h"

namespace sednn::gpu {

std::vector<const Node*> Reductions(const Piece& piece) {
  std::vector<const Node*> nodes = piece.Work();
  std::erase_if(nodes, [](const Node* node) {
    return node->op.kind() != OpKind::kReduction;
  });
  return nodes;
}

int64_t RowLength(const Piece& piece) {
  return Reductions(piece).empty() ? 0 : Product(Rows(piece).column_dims);
}

bool SuitsRowTeams(const Piece& piece) {
  const int64_t row = RowLength(piece);
  return row >= 32 && (Rows(piece).AreContiguous() ||
                       row > piece.graph.outputs().back().type.elements());
}

Rows::Rows(const Piece& piece)
    : reductions(Reductions(piece)),
      axes(reductions[0]->op.As<ReduceOp>()->axes),
      dims(piece.graph.type(reductions[0]->operands[0]).dims),
      row_dims(dims),
      column_dims(dims.size(), 1),
      passes(piece.graph.values().size()),
      order(RowMajorOrder(static_cast<int>(dims.size()))) {
  for (const int64_t axis : axes) std::swap(row_dims[axis], column_dims[axis]);
  for (const Port& output : piece.graph.outputs())
    stores_elements |= IsPerElement(output);
  std::vector<Port> ports = piece.graph.ports();
  std::ranges::stable_partition(
      ports, [&](const Port& port) { return port.type.dims == dims; });
  for (const Port& port : ports) {
    if (!IsPerElement(port)) continue;
    if (const auto strides =
            ReshapeStrides(port.type.dims, port.strides, dims)) {
      order = OrderOf(dims, *strides);
      break;
    }
  }
  for (const Node& node : piece.graph.nodes()) {
    int before = 0;
    for (const ValueId id : node.operands)
      before = std::max(before, passes[id]);
    for (const ValueId id : node.results)
      passes[id] = before + (node.op.kind() == OpKind::kReduction);
  }
}

absl::Status Rows::CheckAgreement(const Graph& graph) const {
  for (const Node* node : reductions) {
    if (node->op.As<ReduceOp>()->axes != axes ||
        graph.type(node->operands[0]).dims != dims)
      return Decline("its reductions run over different rows");
  }
  for (const Port& output : graph.outputs()) {
    if (!IsPerElement(output) && output.type.elements() != Product(row_dims))
      return Decline("an output has neither a value per row nor per element");
  }
  return absl::OkStatus();
}

bool Rows::IsPerElement(const Port& port) const {
  return port.type.dims == dims ||
         (port.type.elements() == Product(dims) && row_dims != dims);
}

bool Rows::AreContiguous() const {
  for (const int64_t axis : std::views::reverse(order)) {
    if (dims[axis] > 1) return column_dims[axis] > 1;
  }
  return true;
}

Dims Rows::ShortRun() const {
  constexpr int64_t kLongRun = 128;
  Dims run(dims.size(), 1);
  for (const int64_t axis : std::views::reverse(order)) {
    if (row_dims[axis] > 1) break;
    run[axis] = dims[axis];
  }
  const bool is_short = Product(run) < kLongRun && run != column_dims;
  return is_short ? run : Dims(dims.size(), 1);
}

const Node* Rows::Centring(const Graph& graph, ValueId id) const {
  const Node* const sub = ProducerNamed(graph, id, "sub");
  if (sub == nullptr) return nullptr;
  const ValueId x = sub->operands[0];
  const ValueId centre = sub->operands[1];
  return graph.type(x) == TensorType{kF32, dims} && passes[x] == 0 &&
                 graph.type(centre).dims == row_dims && passes[centre] == 1
             ? sub
             : nullptr;
}

double Rows::Slowdown(int blocks_per_row) const {
  constexpr int64_t kBlocksToFill = 256;
  constexpr int64_t kLongRow = 1 << 14;
  constexpr double kWorst = 6;
  const int64_t row = Product(column_dims);
  if (Product(dims) < kLargeTensor && row < kLongRow) return 1;
  // A thread can walk a short row alone, but then stores only its result.
  if (!AreContiguous())
    return row < kBlocksToFill && !stores_elements ? 1 : kWorst;
  if (Product(ShortRun()) > 1) return row < kBlocksToFill ? 1 : kWorst;
  if (row < kLongRow) return 1;
  const auto blocks = static_cast<double>(Product(row_dims) * blocks_per_row);
  return std::clamp(kBlocksToFill / blocks, 1.0, kWorst);
}

}  // namespace sednn::gpu
