#include "hlo/dataflow.h"

#include <algorithm>
#include <ranges>

namespace sednn::hlo {

Dataflow::Dataflow(const Computation& computation) : computation_(computation) {
  for (const Instruction& x : computation.instructions)
    translations_.push_back(Translate(x));
  Connect();
}

void Dataflow::Leave(const Instructions& instructions,
                     std::string_view reason) {
  for (const Instruction* x : instructions)
    translations_[x->index] = absl::UnimplementedError(reason);
  Connect();
}

void Dataflow::Connect() {
  live_.clear();
  sources_.assign(size(), {});
  users_.assign(size(), {});
  for (const Instruction& x : computation_.instructions | std::views::reverse) {
    // One that never had a user may have a side effect.
    if (users(&x).empty() && !x.users.empty() && &x != computation_.root)
      continue;
    live_.push_back(&x);
    Instructions& own = sources_[x.index];
    own = translation(&x) ? translation(&x)->operands : x.operands;
    own.insert(own.end(), x.control_predecessors.begin(),
               x.control_predecessors.end());
    for (const Instruction* source : own) users_[source->index].push_back(&x);
  }
  std::ranges::reverse(live_);
}

}  // namespace sednn::hlo
