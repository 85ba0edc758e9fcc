#include "dnn/compiler/regions.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "dnn/graph/builder.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kMaxEpilogue = 4;
constexpr size_t kMaxLoopNodes = 48;
// A kernel has room for 512 parameters, and compiles slowly long before that.
constexpr size_t kMaxLoopOperands = 192;
constexpr int kMaxSiblingDistance = 12;
constexpr size_t kMaxEvaluations = 4;  // Of one node, per element of the root.

bool Contains(const Region& region, NodeId id) {
  return std::ranges::find(region, id) != region.end();
}

bool IsUsedOutside(const ValueInfo& value, const Region& region) {
  return value.is_output || std::ranges::any_of(value.users, [&](NodeId user) {
           return !Contains(region, user);
         });
}

// A region reads when its root runs. That must not be after an aliased input
// was overwritten; if the region itself does so, each element must be read only
// by the thread that then writes it.
bool ReadsBeforeOverwrites(const Layout& layout, const Region& region) {
  const Graph& graph = layout.graph;
  const NodeId root = region.back();
  const auto is_elementwise = [&](NodeId id) {
    const Node& node = graph.nodes()[id];
    return (node.op.kind() == OpKind::kPointwise || node.operands.empty()) &&
           (id == root || !IsUsedOutside(graph.value(node.results[0]), region));
  };
  for (const NodeId id : region) {
    const Node& node = graph.nodes()[id];
    for (const ValueId operand : node.operands) {
      const auto found =
          layout.overwriters.find(layout.placements[operand].base);
      if (found == layout.overwriters.end()) continue;
      const auto [target, result] = *found;
      const ValueInfo& written = graph.value(result);
      if (written.producer > root) continue;
      // A node such as a batch norm may update what it alone reads.
      const bool own = written.producer == id && written.users.empty() &&
                       node.op.kind() != OpKind::kPointwise;
      if (!own && (written.producer < root || operand != target ||
                   !std::ranges::all_of(region, is_elementwise))) {
        return false;
      }
    }
  }
  return true;
}

void ExtendChain(const Layout& layout, const Region& tail,
                 std::vector<Region>& chains) {
  const Graph& graph = layout.graph;
  const Node& first = graph.nodes()[tail.front()];
  if (first.op.kind() == OpKind::kAnchor && tail.size() > 1) {
    if (ReadsBeforeOverwrites(layout, tail)) chains.push_back(tail);
  }
  if (first.op.kind() != OpKind::kPointwise || tail.size() > kMaxEpilogue) {
    return;
  }
  for (const ValueId operand : first.operands) {
    const ValueInfo& value = graph.value(operand);
    if (value.producer == kNone || value.is_output || value.users.size() > 1 ||
        value.type.dims != graph.type(first.results[0]).dims ||
        layout.at_bind[value.producer] != layout.at_bind[tail.front()] ||
        std::ranges::any_of(graph.producer(operand)->results, [&](ValueId id) {
          return id != operand && graph.IsUsed(id);
        })) {
      continue;
    }
    Region longer = tail;
    longer.insert(longer.begin(), value.producer);
    ExtendChain(layout, longer, chains);
  }
}

// Grows a loop from its root toward the inputs.
class LoopGrower {
 public:
  LoopGrower(const Layout& layout, NodeId root, bool side_outputs)
      : layout_(layout),
        graph_(layout.graph),
        root_(root),
        side_outputs_(side_outputs) {}

  Region Grow(const std::set<NodeId>& siblings = {}) && {
    Join(root_, {.indexings = {kRootIndexing}});
    for (const NodeId id : siblings)
      frontier_[id].indexings.insert(kRootIndexing);
    while (!frontier_.empty() && region_.size() < kMaxLoopNodes) {
      const auto [id, reach] = *frontier_.begin();
      frontier_.erase(frontier_.begin());
      if (MayJoin(id, reach)) Join(id, reach);
    }
    // A view of something outside is free, and stays outside too.
    Region region;
    for (auto id = region_.rbegin(); id != region_.rend(); ++id) {
      const Node& node = graph_.nodes()[*id];
      if (node.op.kind() != OpKind::kView ||
          Contains(region, graph_.value(node.operands[0]).producer)) {
        region.push_back(*id);
      }
    }
    return region;
  }

 private:
  static constexpr int kRootIndexing = 0;

  // How the loop comes to a node.
  struct Reach {
    std::set<int> indexings;  // The node is evaluated once for each.
    bool repeated = false;    // Many iterations need the same element.
  };

  bool MayJoin(NodeId id, const Reach& reach) const {
    const Node& node = graph_.nodes()[id];
    const OpKind kind = node.op.kind();
    const bool in_step = reach.indexings == std::set{kRootIndexing};
    // Packing is done to make a tensor cheap to keep, so it is not put off.
    const bool packs =
        node.op.As<ConvertOp>() && IsPacked(graph_.type(node.results[0]).dtype);
    if (packs || kind >= OpKind::kUpdate || kind == OpKind::kConstant ||
        layout_.at_bind[id] != layout_.at_bind[root_] ||
        reach.indexings.size() > kMaxEvaluations ||
        operands_ + node.operands.size() > kMaxLoopOperands ||
        (HasRows(node) && (has_rows_ || !in_step)) ||
        (reach.repeated && !IsCheap(node))) {
      return false;
    }
    return std::ranges::all_of(node.results, [&](ValueId result) {
      const ValueInfo& value = graph_.value(result);
      if (!IsUsedOutside(value, region_)) return true;
      return side_outputs_ && in_step && kind != OpKind::kView &&
             std::ranges::all_of(value.users, [&](NodeId user) {
               return user > root_ || Contains(region_, user);
             });
    });
  }

  void Join(NodeId id, const Reach& reach) {
    const Node& node = graph_.nodes()[id];
    const TensorType& result = graph_.type(node.results[0]);
    const OpKind kind = node.op.kind();
    region_.push_back(id);
    operands_ += node.operands.size();
    has_rows_ |= HasRows(node);
    for (const ValueId operand : node.operands) {
      const ValueInfo& value = graph_.value(operand);
      if (value.producer == kNone) continue;
      // A reduction's terms are each visited once, as the root's elements are.
      const bool same_index =
          (kind == OpKind::kReduction ||
           ((kind == OpKind::kPointwise || kind == OpKind::kRowwise) &&
            value.type.dims == result.dims)) &&
          operand == graph_.producer(operand)->results[0];
      const bool each_once = node.op.name() == "concatenate" ||
                             node.op.name() == "pad" ||
                             value.type.elements() >= result.elements();
      Reach& next = frontier_[value.producer];
      next.repeated |= reach.repeated || !each_once;
      for (const int indexing : reach.indexings) {
        next.indexings.insert(same_index ? indexing : ++last_indexing_);
      }
    }
  }

  static bool HasRows(const Node& node) {
    return node.op.kind() == OpKind::kReduction ||
           node.op.kind() == OpKind::kRowwise;
  }

  static bool IsCheap(const Node& node) {
    return node.op.kind() == OpKind::kView || node.operands.empty() ||
           node.op.As<ConvertOp>() || node.op.name() == "identity";
  }

  const Layout& layout_;
  const Graph& graph_;
  NodeId root_;
  bool side_outputs_;
  bool has_rows_ = false;
  size_t operands_ = 0;  // Of all its nodes.
  int last_indexing_ = kRootIndexing;
  Region region_;  // Descending.
  // Latest first, so that all of a node's users are decided before it.
  std::map<NodeId, Reach, std::greater<>> frontier_;
};

// The ends of other pointwise paths, not far back, that start at a tensor which
// a pointwise loop reads in full.
std::set<NodeId> SiblingsOf(const Graph& graph, const Region& loop) {
  const NodeId root = loop.back();
  const Dims& dims = graph.type(graph.nodes()[root].results[0]).dims;
  const auto in_step = [&](NodeId id) {
    const Node& node = graph.nodes()[id];
    return node.op.kind() == OpKind::kPointwise &&
           graph.type(node.results[0]).dims == dims;
  };
  std::set<NodeId> siblings;
  if (!std::ranges::all_of(loop, in_step)) return siblings;
  const auto reads_the_same = [&](ValueId operand) {
    const Node* producer = graph.producer(operand);
    return graph.type(operand).dims == dims &&
           (!producer || !producer->operands.empty()) &&
           std::ranges::any_of(loop, [&](NodeId id) {
             return std::ranges::count(graph.nodes()[id].operands, operand) > 0;
           });
  };
  for (NodeId id = std::max(root - kMaxSiblingDistance, 0); id < root; ++id) {
    if (!in_step(id) || Contains(loop, id)) continue;
    const std::vector<ValueId>& operands = graph.nodes()[id].operands;
    size_t paths = std::ranges::count_if(operands, reads_the_same);
    for (const ValueId operand : operands)
      paths += siblings.erase(graph.value(operand).producer);
    if (paths > 0) siblings.insert(id);
  }
  return siblings;
}

}  // namespace

bool CanRunAsOne(const Layout& layout, const Region& region) {
  const NodeId root = region.back();
  for (const NodeId id : region) {
    if (layout.at_bind[id] != layout.at_bind[root]) return false;
    for (const ValueId result : layout.graph.nodes()[id].results) {
      for (const NodeId user : layout.graph.value(result).users) {
        if (user < root && !Contains(region, user)) return false;
      }
    }
  }
  return ReadsBeforeOverwrites(layout, region);
}

std::vector<Region> ChainsEndingAt(const Layout& layout, NodeId root) {
  std::vector<Region> chains;
  ExtendChain(layout, {root}, chains);
  return chains;
}

std::vector<Region> LoopsEndingAt(const Layout& layout, NodeId root) {
  std::vector<Region> loops;
  if (layout.graph.nodes()[root].op.kind() >= OpKind::kUpdate) return loops;
  const auto add = [&](const Region& loop) {
    if (loop.size() > 1 && std::ranges::count(loops, loop) == 0 &&
        ReadsBeforeOverwrites(layout, loop))
      loops.push_back(loop);
  };
  const Region alone = LoopGrower(layout, root, /*side_outputs=*/false).Grow();
  add(alone);
  add(LoopGrower(layout, root, /*side_outputs=*/true).Grow());
  if (const std::set<NodeId> siblings = SiblingsOf(layout.graph, alone);
      !siblings.empty())
    add(LoopGrower(layout, root, /*side_outputs=*/true).Grow(siblings));
  return loops;
}

absl::StatusOr<Cut> CutOut(const Layout& layout, const Region& region) {
  const Graph& graph = layout.graph;
  Cut cut;
  GraphBuilder builder;
  std::map<ValueId, Value> inner;
  const auto import = [&](ValueId id) {
    const Node* producer = graph.producer(id);
    if (producer != nullptr && producer->op.kind() == OpKind::kConstant) {
      return builder.AddNode(producer->op, {})[0];
    }
    const bool scalar =
        producer == nullptr &&
        graph.inputs()[layout.ports.at(id)].role == Role::kScalar;
    cut.inputs.push_back(id);
    cut.piece.alignments.push_back(scalar ? kFullAlignment
                                          : layout.AlignmentOf(id));
    return builder.AddInput(scalar ? Role::kScalar : Role::kInput,
                            absl::StrCat("in", cut.inputs.size()),
                            graph.type(id), {layout.placements[id].strides});
  };
  for (const NodeId id : region) {
    const Node& node = graph.nodes()[id];
    std::vector<Value> operands;
    for (const ValueId operand : node.operands) {
      if (!inner.contains(operand)) inner[operand] = import(operand);
      operands.push_back(inner[operand]);
    }
    const std::vector<Value> results = builder.AddNode(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      inner[node.results[i]] = results[i];
      if (IsUsedOutside(graph.value(node.results[i]), region)) {
        cut.outputs.push_back(node.results[i]);
      }
    }
  }
  for (const ValueId id : cut.outputs) {
    builder.Output(absl::StrCat("out", cut.piece.alignments.size()), inner[id],
                   {layout.placements[id].strides});
    cut.piece.alignments.push_back(layout.AlignmentOf(id));
  }
  ASSIGN_OR_RETURN(cut.piece.graph, std::move(builder).Build());
  return cut;
}

}  // namespace sednn
