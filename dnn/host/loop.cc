#include "dnn/host/loop.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "dnn/compiler/piece/decline.h"
#include "support/status.h"

namespace sednn::host {
namespace {

// Whether the node needs this operand at other places than its own.
bool ReadsElsewhere(const Graph& graph, const Node& node, ValueId operand) {
  return node.op.As<GatherOp>() &&
         (operand == node.operands[0] ||
          graph.type(operand).dims != graph.type(node.results[0]).dims);
}

bool IsComputed(const Graph& graph, ValueId id) {
  return graph.producer(id) && !graph.producer(id)->op.As<ConstantOp>();
}

// The fewest dims that both are runs of, if there are any.
std::optional<Dims> CommonSplit(const Dims& a, const Dims& b) {
  if (a == b) return a;
  if (Product(a) <= 1) return std::nullopt;
  std::set<int64_t> pitches = {1};
  for (const Dims* dims : {&a, &b}) {
    int64_t pitch = 1;
    for (const int64_t size : std::views::reverse(*dims))
      pitches.insert(pitch *= size);
  }
  Dims split;
  int64_t inner = 1;
  for (const int64_t pitch : std::views::drop(pitches, 1)) {
    if (pitch % inner != 0) return std::nullopt;
    split.insert(split.begin(), pitch / std::exchange(inner, pitch));
  }
  return split;
}

// The dims that a loop with this last node runs over.
const Dims& DomainOf(const Graph& graph, const Node& last) {
  return graph.type(last.op.As<ReduceOp>() ? last.operands[0] : last.results[0])
      .dims;
}

}  // namespace

bool Loop::Holds(const Op& op) {
  return op.As<PointwiseOp>() || op.As<ConvertOp>() || op.As<BroadcastOp>() ||
         op.As<IotaOp>() || op.As<GatherOp>() || op.As<ReduceOp>();
}

bool Loop::Continues(const Graph& graph, const Node& node, const Node& last) {
  const ValueInfo& result = graph.value(node.results[0]);
  if (node.op.As<ReshapeOp>()) {
    const Dims& domain = DomainOf(graph, last);
    const Dims& before = graph.type(node.operands[0]).dims;
    if (Product(before) != Product(domain) || !CommonSplit(before, domain))
      return false;
  } else if (!Holds(node.op) || node.op.As<ReduceOp>()) {
    return false;
  }
  return std::ranges::none_of(result.users, [&](NodeId user) {
    return ReadsElsewhere(graph, graph.nodes()[user], node.results[0]);
  });
}

absl::Status Loop::FindDims(const Dims& domain) {
  dims_ = domain;
  for (const Node& node : std::views::reverse(graph_.nodes())) {
    const ValueId result = node.results[0];
    if (node.operands.empty() && !node.op.As<IotaOp>()) continue;
    const Dims& own =
        node.op.As<ReduceOp>() ? domain : graph_.type(result).dims;
    Dims around = around_.try_emplace(result, own).first->second;
    if (node.op.As<ReshapeOp>()) around = graph_.type(node.operands[0]).dims;
    const std::optional<Dims> split = CommonSplit(dims_, around);
    if (!split) return Decline("has reshapes that cut across each other");
    if (around != domain) dims_ = *split;
    for (const ValueId id : node.operands) {
      if (node.op.As<GatherOp>() && !IsComputed(graph_, id)) continue;
      const int64_t elements = graph_.type(id).elements();
      // Only for a value that broadcasts does it matter to which dims.
      if (around_.try_emplace(id, around).first->second != around &&
          elements != 1 && elements != Product(domain))
        return Decline("broadcasts a value in two ways");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Loop> Loop::Of(const Piece& piece) {
  Loop loop;
  const Graph& graph = loop.graph_ = piece.graph;
  const Node& last = *piece.Work().back();
  const auto* const reduction = last.op.As<ReduceOp>();
  const Dims& domain = DomainOf(graph, last);
  for (const Port& port : graph.inputs()) loop.inputs_.push_back(port.value);
  for (const Node& node : graph.nodes()) {
    const ValueInfo& result = graph.value(node.results[0]);
    if (node.op.As<ConstantOp>()) {
      loop.inputs_.push_back(node.results[0]);
    } else if (const auto* own = node.op.As<ReduceOp>()) {
      if (!reduction || !result.users.empty() || own->axes != reduction->axes ||
          DomainOf(graph, node) != domain)
        return Decline(
            "needs reductions that end the loop, over the same axes");
    } else if (!Continues(graph, node, last)) {
      return Decline("has no loop that holds %s", node.op.name());
    } else if (result.is_output && result.type.elements() != Product(domain)) {
      return Decline("needs outputs of one size");
    }
  }
  RETURN_IF_ERROR(loop.FindDims(domain));
  loop.outputs_ = {last.results[0]};
  for (const Port& port : graph.outputs()) {
    if (port.value != last.results[0]) loop.outputs_.push_back(port.value);
  }
  if (loop.outputs_.size() != graph.outputs().size())
    return Decline("needs the last result as one output");
  return loop;
}

}  // namespace sednn::host
