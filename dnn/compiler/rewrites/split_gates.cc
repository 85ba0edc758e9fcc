#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// Between the product and its halves, and between those and the gate.
constexpr size_t kMostOps = 12;
// Halves of the weights must start at whole 16-byte words.
constexpr int64_t kColumnsOfWord = 16;

bool IsPointwise(const Node& node) {
  return node.op.kind() == OpKind::kPointwise;
}

// 0 or 1 for a slice that takes that half of the last axis, and all of the
// rest.
std::optional<int> HalfTaken(const Graph& graph, const Node& node) {
  const auto* const slice = node.op.As<SliceOp>();
  if (slice == nullptr) return std::nullopt;
  Dims dims = graph.type(node.results[0]).dims;
  if (dims.empty() || dims.back() == 0 || dims.back() % kColumnsOfWord != 0 ||
      slice->start.back() % dims.back() != 0 ||
      std::ranges::count(slice->step, 1) != std::ssize(dims))
    return std::nullopt;
  dims.back() *= 2;
  if (dims != graph.type(node.operands[0]).dims) return std::nullopt;
  return slice->start.back() > 0;
}

// With the first few pointwise ops that follow from it.
std::vector<ValueId> WithFollowers(const Graph& graph, ValueId id) {
  std::vector<ValueId> all = {id};
  for (size_t n = 0; n < all.size() && n < kMostOps; ++n) {
    for (const NodeId user : graph.value(all[n]).users) {
      if (IsPointwise(graph.nodes()[user]))
        all.push_back(graph.nodes()[user].results[0]);
    }
  }
  return all;
}

bool FeedsOnlyGate(const Graph& graph, const ValueInfo& value) {
  if (value.users.size() != 2) return false;
  const Node& a = graph.nodes()[value.users[0]];
  const Node& b = graph.nodes()[value.users[1]];
  if (!HalfTaken(graph, a) || !HalfTaken(graph, b) ||
      HalfTaken(graph, a) == HalfTaken(graph, b))
    return false;
  const std::vector<ValueId> of_a = WithFollowers(graph, a.results[0]);
  return std::ranges::find_first_of(of_a, WithFollowers(graph, b.results[0])) !=
         of_a.end();
}

// The results of the product and of the ops from it to a gate's halves, if
// nothing else reads them.
std::vector<ValueId> PathToGate(const Graph& graph, const Node& product) {
  if ((!product.op.As<MatmulOp>() && !product.op.As<GroupedMatmulOp>()) ||
      product.op.is_composite())
    return {};
  std::vector<ValueId> path = product.results;
  const TensorType& type = graph.type(path[0]);
  while (path.size() < kMostOps) {
    const ValueInfo& value = graph.value(path.back());
    if (value.is_output) break;
    if (FeedsOnlyGate(graph, value)) return path;
    if (value.users.size() != 1) break;
    const Node& user = graph.nodes()[value.users[0]];
    const TensorType& next = graph.type(user.results[0]);
    if ((!IsPointwise(user) && !user.op.As<ReshapeOp>()) || next.dims.empty() ||
        next.elements() != type.elements() ||
        next.dims.back() != type.dims.back())
      break;
    path.push_back(user.results[0]);
  }
  return {};
}

class GateSplitter {
 public:
  explicit GateSplitter(const Graph& graph) : graph_(graph), rewriter_(graph) {}

  absl::StatusOr<Graph> Run(const std::set<ValueId>& split) && {
    for (const Node& node : graph_.nodes()) {
      if (split.contains(node.results[0])) {
        halves_[node.results[0]] = {Half(node, 0), Half(node, 1)};
      } else if (node.op.As<SliceOp>() && halves_.contains(node.operands[0])) {
        const bool second = node.op.As<SliceOp>()->start.back() > 0;
        rewriter_.Replace(node, {halves_[node.operands[0]][second]});
      } else {
        rewriter_.Keep(node);
      }
    }
    return std::move(rewriter_).Finish();
  }

 private:
  Value HalfOfOperand(ValueId id, int half) {
    if (halves_.contains(id)) return halves_[id][half];
    const Value x = rewriter_[id];
    if (x.dims().empty() || x.dims().back() == 1) return x;
    SliceOp slice = {Dims(x.dims().size()), x.dims()};
    slice.start.back() = half * x.dims().back() / 2;
    slice.end.back() = slice.start.back() + x.dims().back() / 2;
    return Slice(x, slice);
  }

  Value Half(const Node& node, int half) {
    if (node.op.As<ReshapeOp>()) {
      Dims dims = graph_.type(node.results[0]).dims;
      dims.back() /= 2;
      return Reshape(HalfOfOperand(node.operands[0], half), dims);
    }
    std::vector<Value> operands = rewriter_.Operands(node);
    for (size_t n = 0; n < operands.size(); ++n) {
      if (IsPointwise(node) || n == 1)
        operands[n] = HalfOfOperand(node.operands[n], half);
    }
    return rewriter_.builder().AddNode(node.op, operands)[0];
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::map<ValueId, std::array<Value, 2>> halves_;
};

}  // namespace

absl::StatusOr<Graph> SplitGates(const Graph& graph, const CompileOptions&) {
  std::set<ValueId> split;
  for (const Node& node : graph.nodes()) {
    const std::vector<ValueId> path = PathToGate(graph, node);
    split.insert(path.begin(), path.end());
  }
  return split.empty() ? graph : GateSplitter(graph).Run(split);
}

}  // namespace sednn
