#include "hlo/scores.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

namespace sednn::hlo {
namespace {

using InstructionSet = std::set<const Instruction*, ByIndex>;

// The product, and what follows it before any anchor and either has its size or
// leads back to that size, as a row's maximum does.
InstructionSet FollowersOf(const Dataflow& flow, const Instruction* product) {
  std::map<int, const Instruction*> reached = {
      {flow.position(product), product}};
  // Users come later, so the loop meets what it inserts.
  for (const auto& [position, x] : reached) {
    for (const Instruction* user : flow.users(x)) {
      if (flow.translation(user) && !flow.translation(user)->is_anchor())
        reached.emplace(flow.position(user), user);
    }
  }
  InstructionSet kept;
  for (const auto& [position, x] : reached | std::views::reverse) {
    if (x->type.elements() == product->type.elements() ||
        std::ranges::any_of(flow.users(x),
                            [&](auto* user) { return kept.contains(user); })) {
      kept.insert(x);
    }
  }
  return kept;
}

bool HasSoftmax(const InstructionSet& set) {
  const auto is_maximum = [](const Instruction* x) {
    return x->Is("reduce") && CombinerOf(*x->called[0]) == "maximum";
  };
  const auto is_exp = [](const Instruction* x) { return x->Is("exponential"); };
  return std::ranges::any_of(set, is_maximum) &&
         std::ranges::any_of(set, is_exp);
}

// Whether a product that is larger than its operands is reduced, and the result
// applied to it again. So it is in a softmax's gradient
// whose forward, in another computation, has saved the probabilities.
bool ReadsStoredScores(const Dataflow& flow, const InstructionSet& followers) {
  const Instruction* product = *followers.begin();
  int64_t operands = 0;
  for (const Instruction* x : flow.sources(product))
    operands += x->type.elements();
  return product->type.elements() > operands &&
         std::ranges::any_of(followers, [&](const Instruction* x) {
           return flow.Does(x, Work::kReduction);
         });
}

}  // namespace

std::vector<Scores> FindScores(const Dataflow& flow) {
  std::vector<InstructionSet> softmaxes;
  std::vector<InstructionSet> others;
  for (const Instruction* x : flow.live()) {
    if (!flow.Does(x, Work::kProduct) ||
        x->proto->dot_dimension_numbers().lhs_batch_dimensions().empty()) {
      continue;
    }
    InstructionSet followers = FollowersOf(flow, x);
    (HasSoftmax(followers) ? softmaxes : others)
        .push_back(std::move(followers));
  }
  std::vector<Scores> found;
  for (const InstructionSet& own : softmaxes) {
    Scores scores = {{own.begin(), own.end()}};
    const int64_t count = scores.members[0]->type.elements();
    const auto is_own = [&](const Instruction* x) { return own.contains(x); };
    // The product that gives the probabilities' gradient joins them later.
    std::erase_if(others, [&](const InstructionSet& other) {
      if ((*other.begin())->type.elements() != count ||
          std::ranges::none_of(other, is_own)) {
        return false;
      }
      std::ranges::remove_copy_if(other, std::back_inserter(scores.members),
                                  is_own);
      return true;
    });
    for (const Instruction* x : scores.members) {
      scores.escapes |= x == flow.computation().root;
      for (const Instruction* user : flow.users(x))
        scores.escapes |= flow.translation(user) == nullptr;
    }
    found.push_back(std::move(scores));
  }
  for (const InstructionSet& other : others) {
    if (ReadsStoredScores(flow, other))
      found.push_back({{other.begin(), other.end()}, /*escapes=*/true});
  }
  return found;
}

std::set<const Instruction*> MembersOf(const std::vector<Scores>& scores) {
  std::set<const Instruction*> members;
  for (const Scores& each : scores)
    members.insert(each.members.begin(), each.members.end());
  return members;
}

}  // namespace sednn::hlo
