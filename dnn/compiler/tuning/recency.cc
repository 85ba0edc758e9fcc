#include "dnn/compiler/tuning/recency.h"

#include <algorithm>
#include <map>

#include "dnn/compiler/piece/anchor_view.h"

namespace sednn {
namespace {

// By node: the bytes that a run moves before it. Lighter ops than reductions
// are mostly fused, so only their first read of an input counts. An update
// touches little.
std::vector<double> TrafficBefore(const Layout& layout) {
  const Graph& graph = layout.graph;
  std::vector<double> traffic = {0};
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    double& bytes = traffic.emplace_back(double{traffic.back()});
    if (layout.at_bind[id] || node.op.kind() == OpKind::kUpdate) continue;
    for (const auto* values : {&node.operands, &node.results}) {
      for (const ValueId value : *values) {
        const ValueInfo& info = graph.value(value);
        if (node.op.kind() >= OpKind::kReduction ||
            (node.op.kind() == OpKind::kPointwise && info.producer == kNone &&
             info.users[0] == id))
          bytes += static_cast<double>(info.type.bytes());
      }
    }
  }
  return traffic;
}

bool Reads(const Node& node, ValueId id) {
  return std::ranges::count(node.operands, id) > 0;
}

bool FeedsLaterOperand(const Piece& piece, int input) {
  const ValueId id = piece.port(input).value;
  const auto reads_it = [&](const Node* node) { return Reads(*node, id); };
  const auto is_later_operand = [&](const Node* node) {
    return node->op.kind() == OpKind::kAnchor &&
           std::count(node->operands.begin() + 1, node->operands.end(), id) > 0;
  };
  if (std::ranges::any_of(piece.Work(), is_later_operand)) return true;
  const absl::StatusOr<AnchorView> view = AnchorView::Of(piece);
  if (!view.ok() || view->anchor().op.kind() != OpKind::kAnchor) return false;
  for (int i = 1; i < std::ssize(view->anchor().operands); ++i) {
    if (std::ranges::any_of(view->prologue(i), reads_it)) return true;
  }
  return false;
}

class Recency {
 public:
  Recency(const Layout& layout, int64_t cache_size)
      : layout_(layout),
        traffic_(TrafficBefore(layout)),
        cache_size_(cache_size) {}

  bool IsCold(const Match& match, int input) const {
    const Graph& graph = layout_.graph;
    const ValueId id = match.inputs[input];
    const ValueId base = layout_.placements[id].base;
    const NodeId producer = graph.value(base).producer;
    if (producer != kNone && layout_.at_bind[producer]) return true;
    if (producer == kNone &&
        (graph.inputs()[layout_.ports.at(base)].role == Role::kWeight ||
         FeedsLaterOperand(match.offer->piece, input)))
      return true;
    const NodeId reader = *std::ranges::find_if(match.region, [&](NodeId node) {
      return Reads(graph.nodes()[node], id);
    });
    const double written = producer == kNone ? 0 : traffic_[producer + 1];
    return traffic_[reader] - written > static_cast<double>(cache_size_);
  }

 private:
  const Layout& layout_;
  std::vector<double> traffic_;
  int64_t cache_size_;
};

}  // namespace

void FindColdInputs(const Layout& layout, const Matches& matches,
                    int64_t cache_size) {
  const Recency recency(layout, cache_size);
  std::map<Offer*, std::vector<int>> votes;  // Cold uses, less warm ones.
  for (const std::vector<Match>& rooted : matches.by_root) {
    for (const Match& match : rooted) {
      if (layout.at_bind[match.region.back()]) continue;
      std::vector<int>& by_input = votes[match.offer];
      by_input.resize(match.inputs.size());
      for (int i = 0; i < std::ssize(by_input); ++i)
        by_input[i] += recency.IsCold(match, i) ? 1 : -1;
    }
  }
  for (const auto& [offer, by_input] : votes) {
    offer->cold_inputs.clear();
    for (const int vote : by_input) offer->cold_inputs.push_back(vote >= 0);
  }
}

}  // namespace sednn
