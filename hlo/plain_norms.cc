#include "hlo/plain_norms.h"

#include <algorithm>
#include <map>
#include <set>

namespace sednn::hlo {
namespace {

// A smaller tensor stays in the cache, however often it is read.
constexpr int64_t kLeastElements = 1 << 20;

bool IsLight(const Dataflow& flow, const Instruction* x) {
  const Translation* own = flow.translation(x);
  return own != nullptr && own->work < Work::kNorm;
}

// What applies the reduction's result to its tensor, before any later anchor.
Instructions Applications(const Dataflow& flow, const Instruction* reduce,
                          const std::vector<int>& depths) {
  const int64_t whole = reduce->operands[0]->type.elements();
  std::map<int, const Instruction*> reached = {{flow.position(reduce), reduce}};
  Instructions applications;
  // Users come later, so the loop meets what it inserts.
  for (const auto& [position, x] : reached) {
    if (x->type.elements() == whole) applications.push_back(x);
    for (const Instruction* user : flow.users(x)) {
      if (depths[user->index] == depths[reduce->index] &&
          (IsLight(flow, user) || user->Is("all-reduce"))) {
        reached.emplace(flow.position(user), user);
      }
    }
  }
  return applications;
}

}  // namespace

Instructions FindPlainNorms(const Dataflow& flow,
                            const std::vector<Scores>& scores) {
  const std::set<const Instruction*> of_attention = MembersOf(scores);
  const std::vector<int> depths = flow.Depths(of_attention);
  Instructions found;
  for (const Instruction* x : flow.live()) {
    if (!flow.Does(x, Work::kReduction) || of_attention.contains(x) ||
        x->operands[0]->type.elements() < kLeastElements) {
      continue;
    }
    const Instructions applications = Applications(flow, x, depths);
    if (applications.empty()) continue;
    found.push_back(x);
    found.insert(found.end(), applications.begin(), applications.end());
  }
  return found;
}

}  // namespace sednn::hlo
