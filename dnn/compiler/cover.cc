// Dynamic programming from the last node to the first. A state is the set of
// earlier nodes that the regions chosen so far have taken. The result is exact
// unless more than `kMaxStates` are alive at once.
#include "dnn/compiler/cover.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "dnn/graph/builder.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kMaxStates = 128;
constexpr int kMaxNameSteps = 16;

// A link in a list of chosen matches, which states share.
struct Choice {
  const Match* match;
  int later;  // The choice before this one, whose root comes after; or kNone.
};

struct Path {
  double cost = 0;
  int choice = kNone;
};

using States = std::map<Region, Path>;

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

std::string NameOf(const Layout& layout, const Region& region) {
  for (const NodeId id : std::views::reverse(region)) {
    const std::string& name =
        layout.graph.value(layout.graph.nodes()[id].results[0]).name;
    if (!name.empty()) return name;
  }
  // Else that of what it leads to, such as a view of it.
  const ValueInfo* value =
      &layout.graph.value(layout.graph.nodes()[region.back()].results[0]);
  for (int steps = 0;
       steps < kMaxNameSteps && value->name.empty() && !value->users.empty();
       ++steps) {
    value =
        &layout.graph.value(layout.graph.nodes()[value->users[0]].results[0]);
  }
  return value->name;
}

std::string Reasons(const Offer& offer) {
  std::string text;
  for (const auto& [engine, reason] : offer.declined) {
    absl::StrAppend(&text, "; ", engine, ": ", reason);
  }
  return text;
}

absl::Status NothingRuns(const Layout& layout, const Match& match) {
  return absl::UnimplementedError(
      absl::StrCat(Describe(layout.graph.nodes()[match.region.back()].op.name(),
                            NameOf(layout, match.region)),
                   ": no allowed engine runs it", Reasons(*match.offer)));
}

absl::StatusOr<std::vector<const Match*>> Cover(const Layout& layout,
                                                const Matches& matches) {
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
             {path.cost + match.offer->candidates[0].cost(),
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
