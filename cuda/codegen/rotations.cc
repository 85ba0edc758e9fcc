#include "cuda/codegen/rotations.h"

#include <algorithm>

#include "dnn/ops/shape.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kLongestRotatedLine = 256;
// Between a slice and the rotation's end.
constexpr size_t kMostValues = 32;

bool JoinsLines(const Graph& graph, const Node& node) {
  const auto* const op = node.op.As<ConcatenateOp>();
  const Dims& dims = graph.type(node.results[0]).dims;
  return op != nullptr && op->axis == std::ssize(dims) - 1 &&
         dims.back() <= kLongestRotatedLine;
}

bool StaysInLines(const Graph& graph, const Node& node) {
  return node.op.kind() == OpKind::kPointwise || SlicesLines(graph, node) ||
         JoinsLines(graph, node);
}

bool IsAlwaysJoined(const Graph& graph, const Node& slice) {
  const Dims& whole = graph.type(slice.operands[0]).dims;
  std::vector<ValueId> parts = slice.results;
  for (size_t n = 0; n < parts.size(); ++n) {
    const ValueInfo& part = graph.value(parts[n]);
    if (part.is_output || part.users.empty() || parts.size() > kMostValues)
      return false;
    for (const NodeId id : part.users) {
      const Node& user = graph.nodes()[id];
      if (!StaysInLines(graph, user)) return false;
      if (!JoinsLines(graph, user) || graph.type(user.results[0]).dims != whole)
        parts.push_back(user.results[0]);
    }
  }
  return true;
}

}  // namespace

bool SlicesLines(const Graph& graph, const Node& node) {
  const auto* const op = node.op.As<SliceOp>();
  if (op == nullptr) return false;
  const Dims& from = graph.type(node.operands[0]).dims;
  const Dims& to = graph.type(node.results[0]).dims;
  return !from.empty() && from.back() <= kLongestRotatedLine &&
         std::equal(from.begin(), from.end() - 1, to.begin()) &&
         std::ranges::count(op->step, 1) == std::ssize(from);
}

std::optional<ValueId> RotatedBy(const Graph& graph, const Node& node,
                                 absl::FunctionRef<bool(ValueId)> accepts) {
  if (!JoinsLines(graph, node)) return std::nullopt;
  std::vector<ValueId> parts = node.operands;
  for (size_t n = 0; n < std::min(parts.size(), kMostValues); ++n) {
    const Node* const part = graph.producer(parts[n]);
    if (part == nullptr || !StaysInLines(graph, *part)) continue;
    if (SlicesLines(graph, *part) && accepts(part->operands[0]) &&
        graph.type(part->operands[0]).dims == graph.type(node.results[0]).dims)
      return part->operands[0];
    parts.insert(parts.end(), part->operands.begin(), part->operands.end());
  }
  return std::nullopt;
}

bool CutsOrJoinsRotation(const Graph& graph, const Node& node) {
  return SlicesLines(graph, node)
             ? IsAlwaysJoined(graph, node)
             : RotatedBy(graph, node, [](ValueId) { return true; }).has_value();
}

Emitter::Interceptor ReadsRotations(const FollowerIndices& followers,
                                    const std::vector<ValueId>& results,
                                    const NeighbourSums& neighbours) {
  // Only inside a slice is another element known to lie in the same line.
  return [&, in_slice = false](
             Emitter& e, ValueId id,
             const Index& index) mutable -> std::optional<Lanes> {
    if (in_slice) {
      const auto result = std::ranges::find(results, id);
      if (result == results.end()) return std::nullopt;
      return neighbours(e, static_cast<int>(result - results.begin()),
                        index.back());
    }
    const Node* const slice = e.graph().producer(id);
    if (slice == nullptr || !SlicesLines(e.graph(), *slice) ||
        !followers.contains(slice->operands[0]))
      return std::nullopt;
    const ValueId x = slice->operands[0];
    const Index& own = followers.at(x);
    const Index other = e.BeforeView(*slice, index);
    const Affine& column = followers.at(results[0]).back();
    if (!std::equal(own.begin(), own.end() - 1, other.begin()) ||
        own.back() != e.DivMod(column, e.graph().type(x).dims.back()).second)
      return std::nullopt;
    e.Evaluate(x, own);  // This declines an x that needs other lines itself.
    in_slice = true;
    Lanes value = e.Evaluate(x, other);
    in_slice = false;
    return value;
  };
}

}  // namespace sednn::gpu
