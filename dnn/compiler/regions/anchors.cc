// Grows regions around an anchor. The epilogue follows the anchor's results
// forward, and those of its siblings. `LoopGrower` then adds what computes the
// epilogue's other operands, and the prologues.
#include <ranges>
#include <set>

#include "dnn/compiler/engine.h"
#include "dnn/compiler/regions/loop_grower.h"
#include "dnn/compiler/regions/rules.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

// Among the readers of a tensor, on either side of an anchor.
constexpr ptrdiff_t kMostNeighbours = 8;

Region Union(const Region& a, const Region& b) {
  Region both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

class AnchorGrower {
 public:
  AnchorGrower(const Layout& layout, NodeId anchor, const Engine& engine)
      : layout_(layout),
        graph_(layout.graph),
        anchor_(anchor),
        engine_(engine) {}

  std::vector<Region> Regions() const {
    if (JoinsEarlierSibling()) return {};
    const Region followers = Followers();
    // These need other elements of the result, and are declined more often.
    const auto first_heavy = std::ranges::find_if(followers, [&](NodeId id) {
      return (KindOf(id) >= OpKind::kReduction &&
              KindOf(id) != OpKind::kAnchor) ||
             graph_.nodes()[id].op.As<SliceOp>();
    });
    std::set<Region> regions;
    for (const Region& core :
         {LongestEpilogue(followers),
          LongestEpilogue({followers.begin(), first_heavy}), Region{anchor_}}) {
      for (const Region& nodes : {core, Union(Prologues(core), core)}) {
        Region region = WithoutFreeViews(graph_, nodes);
        if (region.size() > 1 && IsValid(region))
          regions.insert(std::move(region));
      }
    }
    return {regions.begin(), regions.end()};
  }

 private:
  OpKind KindOf(NodeId id) const { return graph_.nodes()[id].op.kind(); }

  bool Fuses(int place, NodeId id) const {
    return engine_.Fuses(graph_, graph_.nodes()[anchor_], place,
                         graph_.nodes()[id]);
  }

  // The other anchors that read one of its operands.
  std::set<NodeId> Neighbours() const {
    std::set<NodeId> anchors;
    for (const ValueId operand : graph_.nodes()[anchor_].operands) {
      const std::vector<NodeId>& users = graph_.value(operand).users;
      const auto own = std::ranges::lower_bound(users, anchor_);
      std::copy_if(own - std::min(own - users.begin(), kMostNeighbours),
                   own + std::min(users.end() - own, kMostNeighbours),
                   std::inserter(anchors, anchors.end()), [&](NodeId id) {
                     return id != anchor_ && KindOf(id) == OpKind::kAnchor;
                   });
    }
    return anchors;
  }

  bool IsSibling(NodeId id) const {
    return layout_.at_bind[id] == layout_.at_bind[anchor_] &&
           Fuses(Engine::kSibling, id);
  }

  // Its regions would then only be parts of that one's.
  bool JoinsEarlierSibling() const {
    return std::ranges::any_of(Neighbours(), [&](NodeId id) {
      return id < anchor_ && IsSibling(id) &&
             Contains(AnchorGrower(layout_, id, engine_).Followers(), anchor_);
    });
  }

  // The tensor that an update changes stays an input, so that the update can
  // work in place.
  bool IsUpdatedBy(const Region& nodes, NodeId id) const {
    return std::ranges::any_of(nodes, [&](NodeId user) {
      return KindOf(user) == OpKind::kUpdate &&
             graph_.value(graph_.nodes()[user].operands[0]).producer == id;
    });
  }

  bool IsValid(const Region& region) const {
    size_t operands = 0;
    for (const NodeId id : region)
      operands += graph_.nodes()[id].operands.size();
    return operands <= kMaxLoopOperands &&
           ReadsBeforeOverwrites(layout_, region);
  }

  // The siblings, and the nodes that depend on them or on the anchor, in order,
  // up to the first that needs a step of its own. So any prefix of them can run
  // before all its other readers.
  Region Followers() const {
    Region followers;
    if (KindOf(anchor_) == OpKind::kUpdate) return followers;
    std::set<NodeId> pending;
    std::set<NodeId>
        barred;  // They read an update, or a view that stays outside.
    const auto add_users = [&](NodeId id, std::set<NodeId>& users) {
      for (const ValueId result : graph_.nodes()[id].results)
        std::ranges::copy(graph_.value(result).users,
                          std::inserter(users, users.end()));
    };
    add_users(anchor_, pending);
    std::set<NodeId> siblings = Neighbours();
    std::erase_if(siblings, [&](NodeId id) {
      return id < anchor_ || pending.contains(id) || !IsSibling(id);
    });
    pending.insert(siblings.begin(), siblings.end());
    while (!pending.empty() && followers.size() < kMaxLoopNodes) {
      const NodeId id = pending.extract(pending.begin()).value();
      const bool joins = !barred.contains(id) &&
                         (siblings.contains(id) ? !ReadsAny(followers, id)
                                                : MayFollow(followers, id));
      if (!joins && KindOf(id) != OpKind::kView) break;
      if (joins) followers.push_back(id);
      add_users(id, pending);
      if (!joins || KindOf(id) == OpKind::kUpdate) add_users(id, barred);
    }
    return followers;
  }

  bool ReadsAny(const Region& nodes, NodeId id) const {
    return std::ranges::any_of(
        graph_.nodes()[id].operands, [&](ValueId operand) {
          return Contains(nodes, graph_.value(operand).producer);
        });
  }

  bool MayFollow(const Region& followers, NodeId id) const {
    if (KindOf(id) == OpKind::kUpdate) {
      const NodeId x = graph_.value(graph_.nodes()[id].operands[0]).producer;
      if (x == anchor_ || Contains(followers, x)) return false;
    }
    return KindOf(id) != OpKind::kAnchor &&
           layout_.at_bind[id] == layout_.at_bind[anchor_] &&
           Fuses(Engine::kEpilogue, id);
  }

  // Whether only loops read the node's result, directly or through views.
  bool FeedsOnlyLoops(NodeId id) const {
    const ValueInfo& value = graph_.value(graph_.nodes()[id].results[0]);
    return !value.is_output &&
           std::ranges::all_of(value.users, [&](NodeId user) {
             return KindOf(user) == OpKind::kView
                        ? FeedsOnlyLoops(user)
                        : KindOf(user) <= OpKind::kReduction;
           });
  }

  int64_t StoredBytes(const Region& followers) const {
    const Region region = Union({anchor_}, followers);
    int64_t bytes = 0;
    for (const NodeId id : region) {
      for (const ValueId result : graph_.nodes()[id].results)
        bytes +=
            IsStored(graph_, result, region) ? graph_.type(result).bytes() : 0;
    }
    return bytes;
  }

  // The last followers may be the start of a loop that runs anyway, such as a
  // conversion to f32 for a norm. They are left to it if less is then stored.
  Region WithoutStartOfLoop(Region followers) const {
    Region best = followers;
    while (!followers.empty() && KindOf(followers.back()) <= OpKind::kView &&
           (KindOf(followers.back()) == OpKind::kView ||
            FeedsOnlyLoops(followers.back()))) {
      followers.pop_back();
      if (StoredBytes(followers) < StoredBytes(best)) best = followers;
    }
    return best;
  }

  // The anchor with as many of its first followers as make a valid region.
  Region LongestEpilogue(const Region& all) const {
    Region followers = WithoutStartOfLoop(all);
    for (; !followers.empty(); followers.pop_back()) {
      if (KindOf(followers.back()) == OpKind::kView) continue;
      const Region epilogue = WithoutUnreadViews(followers);
      for (const Region& nodes : {WithSideInputs(epilogue), epilogue}) {
        Region region = WithoutFreeViews(graph_, Union({anchor_}, nodes));
        if (IsValid(region)) return region;
      }
    }
    return {anchor_};
  }

  // A view that only later steps read shows them the piece's output.
  Region WithoutUnreadViews(const Region& nodes) const {
    Region kept;
    const auto is_kept = [&](NodeId user) { return Contains(kept, user); };
    for (const NodeId id : std::views::reverse(nodes)) {
      const ValueInfo& result = graph_.value(graph_.nodes()[id].results[0]);
      if (KindOf(id) != OpKind::kView ||
          std::ranges::any_of(result.users, is_kept))
        kept.push_back(id);
    }
    std::ranges::reverse(kept);
    return kept;
  }

  // Adds what computes its other operands: a cast of a bias, a dropout mask.
  Region WithSideInputs(const Region& epilogue) const {
    const auto admits = [&](NodeId id) {
      return !IsUpdatedBy(epilogue, id) && Fuses(Engine::kEpilogue, id);
    };
    LoopGrower grower(layout_, epilogue.back(), {.admits = admits});
    for (const NodeId id : epilogue) {
      if (KindOf(id) != OpKind::kAnchor) grower.StartWith(id);
    }
    return Union(epilogue, std::move(grower).Grow());
  }

  // Of all operands of the anchors in `core`, with those anchors.
  Region Prologues(const Region& core) const {
    Region anchors = core;
    std::erase_if(anchors, [&](NodeId id) {
      return id != anchor_ && KindOf(id) != OpKind::kAnchor;
    });
    Region all = anchors;
    for (const NodeId anchor : anchors) {
      const Node& node = graph_.nodes()[anchor];
      for (int i = 0; i < std::ssize(node.operands); ++i) {
        const auto admits = [&](NodeId id) {
          return !IsUpdatedBy({anchor}, id) &&
                 engine_.Fuses(graph_, node, i, graph_.nodes()[id]);
        };
        LoopGrower grower(layout_, anchor,
                          {.admits = admits, .follows_views = true});
        grower.StartAtOperand(anchors, node.operands[i]);
        Region more = Union(all, std::move(grower).Grow());
        if (IsValid(more)) all = std::move(more);
      }
    }
    return all;
  }

  const Layout& layout_;
  const Graph& graph_;
  NodeId anchor_;
  const Engine& engine_;
};

}  // namespace

std::vector<Region> RegionsAround(const Layout& layout, NodeId anchor,
                                  const Engine& engine) {
  if (layout.graph.nodes()[anchor].op.kind() < OpKind::kUpdate) return {};
  return AnchorGrower(layout, anchor, engine).Regions();
}

}  // namespace sednn
