// Dynamic programming from the last node to the first. A state is the set of
// earlier nodes that the regions chosen so far have taken. The result is exact
// unless more than `kMaxStates` are alive at once.
#include "dnn/compiler/cover.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "dnn/compiler/program/report.h"
#include "dnn/graph/builder.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kMaxStates = 128;

// A link in a list of chosen matches, which states share.
struct Choice {
  const Match* match;
  int later;  // The choice before this one, whose root comes after; or kNone.
};

// Compared in this order. An estimate is near the roofline, and so tends to be
// far below what a timer would give: it must not outbid a measurement.
struct Cost {
  int untimed_ops = 0;
  double microseconds = 0;

  auto operator<=>(const Cost&) const = default;
  Cost operator+(const Cost& other) const {
    return {untimed_ops + other.untimed_ops, microseconds + other.microseconds};
  }
};

struct Path {
  Cost cost;
  int choice = kNone;
};

using States = std::map<Region, Path>;

bool IsTimed(const Offer& offer) {
  return !offer.candidates.empty() && offer.candidates[0].measured;
}

// Views do not count as ops, since one cover runs a view that another skips.
Cost CostOf(const Graph& graph, const Match& match, bool any_timed) {
  Cost cost = {.microseconds = match.offer->candidates[0].cost()};
  if (!any_timed || IsTimed(*match.offer)) return cost;
  for (const NodeId id : match.region)
    cost.untimed_ops += graph.nodes()[id].op.kind() != OpKind::kView;
  return cost;
}

void Keep(States& states, Region taken, Path path) {
  const auto [known, fresh] = states.try_emplace(std::move(taken), path);
  if (path.cost < known->second.cost) known->second = path;
}

void DropCostliest(States& states) {
  if (states.size() <= kMaxStates) return;
  std::vector<States::iterator> ranked;
  for (auto it = states.begin(); it != states.end(); ++it) ranked.push_back(it);
  std::ranges::stable_sort(ranked, {}, [](auto it) { return it->second.cost; });
  for (const auto it : ranked | std::views::drop(kMaxStates)) states.erase(it);
}

}  // namespace

absl::Status NothingRuns(const Layout& layout, const Match& match) {
  return absl::UnimplementedError(absl::StrCat(
      Describe(layout.graph.nodes()[match.region.back()].op.name(),
               NameOf(layout.graph, match.region)),
      ": no allowed engine runs it", Reasons(match.offer->declined)));
}

absl::StatusOr<std::vector<const Match*>> Cover(const Layout& layout,
                                                const Matches& matches) {
  const bool any_timed = std::ranges::any_of(
      matches.offers, [](const auto& entry) { return IsTimed(*entry.second); });
  std::vector<Choice> choices;
  States states = {{Region(), Path()}};
  for (NodeId id = static_cast<int>(matches.by_root.size()) - 1; id >= 0;
       --id) {
    RETURN_IF_ERROR(CheckCancelled());
    const std::vector<Match>& rooted = matches.by_root[id];
    States next;
    for (const auto& [taken, path] : states) {
      if (!taken.empty() && taken.back() == id) {
        Keep(next, {taken.begin(), taken.end() - 1}, path);
        continue;
      }
      if (rooted.empty()) Keep(next, taken, path);  // A view or a constant.
      for (const Match& match : rooted) {
        if (match.offer->candidates.empty()) continue;
        Region both;
        std::ranges::merge(taken, match.region, std::back_inserter(both));
        if (std::ranges::adjacent_find(both) != both.end()) continue;
        both.pop_back();
        choices.push_back({&match, path.choice});
        Keep(next, std::move(both),
             {path.cost + CostOf(layout.graph, match, any_timed),
              static_cast<int>(choices.size()) - 1});
      }
    }
    if (next.empty()) return NothingRuns(layout, rooted.back());
    DropCostliest(next);
    states = std::move(next);
  }
  std::vector<const Match*> cover;
  for (int i = states.begin()->second.choice; i != kNone;
       i = choices[i].later) {
    cover.push_back(choices[i].match);
  }
  return cover;
}

}  // namespace sednn
