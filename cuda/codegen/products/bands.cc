#include "cuda/codegen/products/bands.h"

#include <algorithm>

#include "dnn/compiler/piece/decline.h"
#include "support/status.h"

namespace sednn::gpu::products {
namespace {

constexpr size_t kMostBands = 6;

bool Meet(const Graph& graph, ValueId a, ValueId b) {
  const std::set<ValueId> of_a = Followers(graph, a);
  return std::ranges::any_of(Followers(graph, b),
                             [&](ValueId id) { return of_a.contains(id); });
}

}  // namespace

bool IsOneMatrix(const TensorType& b) {
  return b.elements() == b.dims.end()[-2] * b.dims.back();
}

bool IsSibling(const Graph& graph, const Node& anchor, const Node& node) {
  if (node.op.name() != anchor.op.name() || node.op.As<GroupedMatmulWgradOp>())
    return false;
  const auto but_columns = [&](ValueId id) {
    TensorType type = graph.type(id);
    type.dims.pop_back();
    return type;
  };
  std::vector<ValueId> operands = node.operands;
  operands[1] = anchor.operands[1];
  return operands == anchor.operands &&
         but_columns(node.operands[1]) == but_columns(anchor.operands[1]) &&
         but_columns(node.results[0]) == but_columns(anchor.results[0]);
}

absl::StatusOr<std::vector<Band>> BandsOf(
    const Piece& piece, const std::vector<const Node*>& others) {
  RETURN_IF_ERROR(CheckFollowers(piece, others));
  const Graph& graph = piece.graph;
  const Node& first = piece.Head();
  std::vector<Band> bands;
  for (const Node* node : piece.Work()) {
    if (node->op.kind() != OpKind::kAnchor) continue;
    if (node != &first && !IsSibling(graph, first, *node))
      return Decline("fuses only products that share their first operand");
    const ValueId result = node->results[0];
    const Dims& dims = graph.type(result).dims;
    auto band = std::ranges::find_if(bands, [&](const Band& other) {
      return other.dims == dims && Meet(graph, other.results[0], result);
    });
    if (band == bands.end()) band = bands.insert(band, {.dims = dims});
    band->products.push_back(node);
    band->results.push_back(result);
  }
  const size_t each = bands[0].products.size();
  if (bands.size() > kMostBands || each > 2 ||
      std::ranges::any_of(bands, [&](const Band& band) {
        return band.products.size() != each;
      }))
    return Decline("fuses up to %d products, or as many pairs", kMostBands);
  return bands;
}

void DeclareBands(Emitter& e, const std::vector<Band>& bands,
                  const Dims& columns) {
  ConstantMember(e, "int", "kBands", bands.size());
  ConstantMember(e, "int", "kProducts", bands[0].products.size());
  std::vector<std::string> sizes;
  for (const int64_t count : columns) sizes.push_back(e.Size(count));
  e.Line("DEVICE Int columns(int band) const { return ", Choice("band", sizes),
         "; }");
}

}  // namespace sednn::gpu::products
