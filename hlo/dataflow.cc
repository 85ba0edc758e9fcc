#include "hlo/dataflow.h"

#include <algorithm>

#include "hlo/post_order.h"

namespace sednn::hlo {

Dataflow::Dataflow(const Computation& computation) : computation_(computation) {
  for (const Instruction& x : computation.instructions)
    translations_.push_back(Translate(x));
  Connect();
}

void Dataflow::Take(const Shortcuts& shortcuts) {
  auto before = translations_;
  for (const auto& [x, translation] : shortcuts) {
    if (!TryOut(*x, translation).ok()) continue;
    translations_[x->index] = translation;
  }
  if (Connect()) return;
  translations_ = std::move(before);
  Connect();
}

void Dataflow::Leave(const Instructions& instructions,
                     std::string_view reason) {
  for (const Instruction* x : instructions)
    translations_[x->index] = absl::UnimplementedError(reason);
  if (Connect()) return;
  // With its own operands again, one of them is part of a cycle.
  for (const Instruction& x : computation_.instructions) {
    if (translation(&x) != nullptr) translations_[x.index] = Translate(x);
  }
  Connect();
}

std::vector<int> Dataflow::Depths(
    const std::set<const Instruction*>& skipped) const {
  std::vector<int> depths(size());
  for (const Instruction* x : live_) {
    int& own = depths[x->index];
    for (const Instruction* source : sources(x))
      own = std::max(own, depths[source->index]);
    own +=
        translation(x) && translation(x)->is_anchor() && !skipped.contains(x);
  }
  return depths;
}

bool Dataflow::Connect() {
  sources_.assign(size(), {});
  std::vector<std::vector<int>> edges(size());
  std::vector<int> ends;
  for (const Instruction& x : computation_.instructions) {
    Instructions& own = sources_[x.index];
    own = translation(&x) ? translation(&x)->operands : x.operands;
    own.insert(own.end(), x.control_predecessors.begin(),
               x.control_predecessors.end());
    for (const Instruction* source : own)
      edges[x.index].push_back(source->index);
    // One without a user may have a side effect.
    if (x.users.empty() || &x == computation_.root) ends.push_back(x.index);
  }
  const std::optional<std::vector<int>> order = PostOrder(edges, ends);
  if (!order) return false;
  live_.clear();
  users_.assign(size(), {});
  positions_.assign(size(), kNone);
  for (const int index : *order) {
    const Instruction* x = &computation_.instructions[index];
    positions_[index] = static_cast<int>(live_.size());
    live_.push_back(x);
    for (const Instruction* source : sources(x))
      users_[source->index].push_back(x);
  }
  return true;
}

}  // namespace sednn::hlo
