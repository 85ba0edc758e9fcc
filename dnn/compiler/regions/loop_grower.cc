#include "dnn/compiler/regions/loop_grower.h"

#include <algorithm>

#include "dnn/compiler/regions/rules.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

constexpr size_t kMaxEvaluations = 4;  // Of one node, per element of the root.

bool HasRows(const Node& node) {
  return node.op.kind() == OpKind::kReduction ||
         node.op.kind() == OpKind::kRowwise;
}

bool IsCheap(const Node& node) {
  return node.op.kind() == OpKind::kView || node.operands.empty() ||
         node.op.As<ConvertOp>() || node.op.As<GatherOp>() ||
         node.op.name() == "identity";
}

// Whether a few ops give it from positions and constants, with no load.
bool NeedsOnlyPositions(const Graph& graph, const Node& node) {
  constexpr size_t kMostNodes = 24;
  std::vector<const Node*> nodes = {&node};
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] == nullptr || nodes[i]->op.kind() >= OpKind::kReduction ||
        nodes.size() > kMostNodes)
      return false;
    for (const ValueId id : nodes[i]->operands)
      nodes.push_back(graph.producer(id));
  }
  return true;
}

Dims WithoutOnes(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

}  // namespace

LoopGrower::LoopGrower(const Layout& layout, NodeId root, Options options)
    : layout_(layout),
      graph_(layout.graph),
      root_(root),
      options_(std::move(options)) {}

int LoopGrower::IndexingOf(NodeId id) const {
  const bool per_row =
      options_.rows && graph_.type(graph_.nodes()[id].results[0]).elements() ==
                           options_.rows->rows();
  return per_row ? kRowIndexing : kRootIndexing;
}

void LoopGrower::StartWith(NodeId id) {
  Join(id, {.indexings = {IndexingOf(id)}, .as_data = true});
}

void LoopGrower::StartAtOperand(const Region& readers, ValueId operand) {
  region_ = readers;
  const Node* producer = graph_.producer(operand);
  if (producer == nullptr) return;
  Reach& reach = frontier_[graph_.value(operand).producer];
  reach.as_data = true;
  reach.indexings.insert(operand == producer->results[0] ? kRootIndexing
                                                         : ++last_indexing_);
}

void LoopGrower::Invite(NodeId id) {
  frontier_[id].as_data = true;
  frontier_[id].indexings.insert(IndexingOf(id));
}

Region LoopGrower::Grow() && {
  while (!frontier_.empty() && region_.size() < kMaxLoopNodes) {
    const auto [id, reach] = *frontier_.begin();
    frontier_.erase(frontier_.begin());
    if (!Contains(region_, id) && MayJoin(id, reach)) Join(id, reach);
  }
  std::ranges::sort(region_);
  return std::move(region_);
}

bool LoopGrower::MayJoin(NodeId id, const Reach& reach) const {
  const Node& node = graph_.nodes()[id];
  const OpKind kind = node.op.kind();
  const bool per_row = reach.indexings == std::set{kRowIndexing};
  const bool in_step = per_row || reach.indexings == std::set{kRootIndexing};
  const bool rows_fit = options_.rows
                            ? per_row && kind == OpKind::kReduction &&
                                  RowShape(graph_, node) == *options_.rows
                            : in_step && !has_rows_;
  // A tensor is packed into bits to make it cheap to keep. Fused into its
  // reader, the conversion would keep the wide tensor alive instead.
  const bool packs =
      node.op.As<ConvertOp>() && IsPacked(graph_.type(node.results[0]).dtype);
  const bool mixes =
      kind == OpKind::kReduction
          ? transposes_
          : (has_rows_ || options_.rows) && Transposes(layout_, node);
  const bool may_repeat =
      IsCheap(node) || (!reach.as_data && NeedsOnlyPositions(graph_, node));
  if (packs || mixes || kind >= OpKind::kUpdate || kind == OpKind::kConstant ||
      layout_.at_bind[id] != layout_.at_bind[root_] ||
      reach.indexings.size() > kMaxEvaluations ||
      operands_ + node.operands.size() > kMaxLoopOperands ||
      (HasRows(node) && !rows_fit) || (reach.repeated && !may_repeat) ||
      (options_.admits && !options_.admits(id))) {
    return false;
  }
  return std::ranges::all_of(node.results, [&](ValueId result) {
    const ValueInfo& value = graph_.value(result);
    if (!IsUsedOutside(value, region_)) return true;
    return options_.side_outputs && in_step && kind != OpKind::kView &&
           std::ranges::all_of(value.users, [&](NodeId user) {
             return user > root_ || Contains(region_, user);
           });
  });
}

std::optional<int> LoopGrower::IndexingInRows(const Node& node, int indexing,
                                              const TensorType& operand) const {
  if (!options_.rows) return std::nullopt;
  const Dims& dims = graph_.type(node.results[0]).dims;
  const bool reshapes = node.op.As<ReshapeOp>() != nullptr;
  const bool broadcasts =
      node.op.kind() == OpKind::kPointwise || node.op.As<BroadcastOp>();
  if (indexing == kRowIndexing) {
    if (node.op.kind() == OpKind::kReduction) return kRootIndexing;
    if ((reshapes || broadcasts) &&
        WithoutOnes(operand.dims) == WithoutOnes(dims))
      return kRowIndexing;
  } else if (indexing == kRootIndexing) {
    if (reshapes) return kRootIndexing;
    if (broadcasts && dims == options_.rows->dims() &&
        options_.rows->IsPerRow(operand.dims))
      return kRowIndexing;
  }
  return std::nullopt;
}

void LoopGrower::Join(NodeId id, const Reach& reach) {
  const Node& node = graph_.nodes()[id];
  const TensorType& result = graph_.type(node.results[0]);
  const OpKind kind = node.op.kind();
  region_.push_back(id);
  operands_ += node.operands.size();
  has_rows_ |= HasRows(node);
  transposes_ |= Transposes(layout_, node);
  for (const ValueId operand : node.operands) {
    const ValueInfo& value = graph_.value(operand);
    if (value.producer == kNone) continue;
    // A reduction's terms are each visited once, as the root's elements are.
    const bool same_index =
        (kind == OpKind::kReduction ||
         (options_.follows_views &&
          (node.op.As<ReshapeOp>() || node.op.As<TransposeOp>())) ||
         ((kind == OpKind::kPointwise || kind == OpKind::kRowwise) &&
          value.type.dims == result.dims)) &&
        operand == graph_.producer(operand)->results[0];
    const bool each_once = node.op.name() == "concatenate" ||
                           node.op.name() == "pad" ||
                           value.type.elements() >= result.elements();
    Reach& next = frontier_[value.producer];
    next.as_data |= reach.as_data &&
                    !(node.op.As<GatherOp>() && operand != node.operands[0]);
    for (const int indexing : reach.indexings) {
      const std::optional<int> in_rows =
          IndexingInRows(node, indexing, value.type);
      next.repeated |= reach.repeated || (!in_rows && !each_once);
      next.indexings.insert(in_rows      ? *in_rows
                            : same_index ? indexing
                                         : ++last_indexing_);
    }
  }
}

Region WithoutFreeViews(const Graph& graph, const Region& nodes) {
  Region region;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes()[id];
    if (node.op.kind() != OpKind::kView ||
        Contains(region, graph.value(node.operands[0]).producer)) {
      region.push_back(id);
    }
  }
  return region;
}

}  // namespace sednn
