#include "hlo/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <ranges>
#include <set>

namespace sednn::hlo {
namespace {

using Turn = int64_t;

constexpr Turn kLastTurn = INT64_MAX - 1;
// Collectives divide the turns into rounds of this many.
constexpr Turn kTurnsPerRound = Turn{1} << 32;
// Fewer elements than this travel in about the time that a launch takes.
constexpr double kMostHeldElements = 1 << 20;
// A value with more sources than this is stored, not repeated.
constexpr size_t kMostLeaves = 8;

bool IsRegion(Turn turn) { return turn % 2 == 1; }

bool IsCollective(const Instruction& x) {
  const std::string_view opcode = x.proto->opcode();
  return opcode.starts_with("all-") || opcode.starts_with("collective-") ||
         opcode == "reduce-scatter" || opcode == "ragged-all-to-all" ||
         opcode == "send" || opcode == "recv";
}

// Whether XLA cannot fuse what computes its operands into it.
bool ReadsMemory(const Instruction& x) {
  return IsCollective(x) || x.Is("tuple") || x.Is("custom-call") ||
         x.Is("while") || x.Is("conditional") || x.Is("call") ||
         x.Is("opt-barrier") || x.Is("dot") || x.Is("convolution");
}

double ElementsIn(const ShapeProto& shape) {
  double count = shape.tuple_shapes().empty() ? 1 : 0;
  for (const int64_t size : shape.dimensions()) count *= size;
  for (const ShapeProto& part : shape.tuple_shapes()) count += ElementsIn(part);
  return count;
}

class Partitioner {
 public:
  Partitioner(const Dataflow& flow, const std::vector<Scores>& scores,
              const PartitionOptions& options)
      : flow_(flow), options_(options), facts_(flow.size()) {
    const std::set<const Instruction*> members = MembersOf(scores);
    const std::vector<int> depths = flow.Depths(members);
    for (const Instruction* x : flow.live())
      of(x) = {members.contains(x), depths[x->index]};
  }

  std::vector<Region> Run() && {
    FindRounds();
    FindFirstTurns();
    FindRepeated();
    ChooseTurns();
    ChooseSteps();
    std::map<Turn, Instructions> members;
    for (const Instruction* x : flow_.live()) {
      if (!of(x).repeated && IsRegion(of(x).turn))
        members[of(x).turn].push_back(x);
    }
    std::vector<Region> regions;
    for (const auto& [turn, own] : members) {
      Region region = RegionOf(turn, own);
      if (!region.outputs.empty()) regions.push_back(std::move(region));
    }
    return regions;
  }

 private:
  struct Facts {
    bool is_score = false;
    int depth = 0;  // The most anchors on a path to it, with itself.
    Turn first = 0;
    Turn turn = 0;
    Turn last_use = 0;
    int step = 0;         // Orders a region's body.
    bool stored = false;  // It is in memory, whoever computes it.
    bool repeated = false;
    Instructions leaves;  // If it is repeated: the values that that takes.
  };

  Facts& of(const Instruction* x) { return facts_[x->index]; }

  bool IsAnchor(const Instruction* x) {
    const Translation* own = flow_.translation(x);
    return own != nullptr && own->is_anchor() && !of(x).is_score;
  }

  bool Reduces(const Instruction* x) const {
    return flow_.translation(x) != nullptr && flow_.translation(x)->reduces();
  }

  // A round ends after the anchors that feed collectives, and before those that
  // wait for some.
  void FindRounds() {
    int deepest = 0;
    for (const Facts& facts : facts_) deepest = std::max(deepest, facts.depth);
    std::vector<double> held(deepest + 2);
    std::vector<int> next_anchor(flow_.size(), deepest + 1);
    for (const Instruction* x : flow_.live() | std::views::reverse) {
      int& next = next_anchor[x->index];
      for (const Instruction* user : flow_.users(x)) {
        next = std::min(
            next, IsAnchor(user) ? of(user).depth : next_anchor[user->index]);
      }
      if (!IsCollective(*x)) continue;
      for (const int depth : std::set{of(x).depth + 1, next})
        held[depth] += ElementsIn(x->proto->shape());
    }
    Turn start = 0;
    double sum = 0;
    for (const double elements : held) {
      sum += elements;
      if (sum >= kMostHeldElements) {
        start += kTurnsPerRound;
        sum = 0;
      }
      round_starts_.push_back(start);
    }
  }

  void FindFirstTurns() {
    for (const Instruction* x : flow_.live()) {
      Turn first = IsAnchor(x) ? round_starts_[of(x).depth] : 0;
      for (const Instruction* source : flow_.sources(x))
        first = std::max(first, of(source).first);
      const bool is_taken =
          options_.greedy && !flow_.sources(x).empty() && !x->Is("broadcast");
      if (flow_.translation(x) == nullptr) {
        first += IsRegion(first);
      } else if (IsAnchor(x) || is_taken) {
        first += !IsRegion(first);
      }
      of(x).first = first;
    }
  }

  bool XlaNeedsInMemory(const Instruction* x) const {
    const Instruction* root = flow_.computation().root;
    const bool gives_results = !options_.updates_in_place || options_.greedy;
    if (x == root) return gives_results;
    return std::ranges::any_of(flow_.users(x), [&](const Instruction* user) {
      if (flow_.translation(user) != nullptr) return false;
      if (user == root && user->Is("tuple")) return gives_results;
      return options_.greedy || ReadsMemory(*user);
    });
  }

  // Its sources, or for those that are repeated theirs.
  Instructions LeavesOf(const Instruction* x) {
    std::set<const Instruction*, ByIndex> leaves;
    for (const Instruction* source : flow_.sources(x)) {
      if (of(source).repeated) {
        leaves.insert(of(source).leaves.begin(), of(source).leaves.end());
      } else {
        leaves.insert(source);
      }
    }
    return {leaves.begin(), leaves.end()};
  }

  void FindRepeated() {
    for (const Instruction* x : flow_.live()) {
      const Translation* translation = flow_.translation(x);
      if (translation == nullptr) continue;
      Facts& own = of(x);
      const Instructions leaves = LeavesOf(x);
      double bytes = 0;
      for (const Instruction* leaf : leaves) {
        bytes += leaf->type.bytes();
        of(leaf).stored |= translation->is_anchor();
      }
      own.stored = IsRegion(own.first) && XlaNeedsInMemory(x);
      const bool is_cheap =
          translation->work == Work::kView ||
          (translation->work == Work::kPointwise &&
           leaves.size() <= kMostLeaves && bytes < x->type.bytes());
      own.repeated = own.is_score || (is_cheap && !own.stored);
      if (own.repeated && !own.is_score) own.leaves = leaves;
    }
  }

  void ChooseTurns() {
    for (const Instruction* x : flow_.live() | std::views::reverse) {
      Facts& own = of(x);
      Turn first_use = kLastTurn;
      own.last_use = x == flow_.computation().root ? kLastTurn : 0;
      for (const Instruction* user : flow_.users(x)) {
        const Facts& theirs = of(user);
        first_use = std::min(first_use, theirs.turn);
        own.last_use = std::max(
            own.last_use, theirs.repeated ? theirs.last_use : theirs.turn);
      }
      bool is_early = flow_.translation(x) == nullptr || IsAnchor(x);
      if (IsRegion(own.first)) {
        is_early |= own.stored || Reduces(x);
      } else {
        // XLA's own values do not take a detour through a region.
        is_early |= std::ranges::any_of(flow_.users(x), [&](auto* user) {
          return !IsRegion(of(user).turn);
        });
      }
      own.turn = is_early && !own.repeated ? own.first : first_use;
    }
  }

  // XLA's order leaves a filter's gradient to the end, and so would keep every
  // layer's dy. Here each anchor runs as soon as it can, with what must follow
  // it at once, and all else just before its first user.
  void ChooseSteps() {
    for (const Instruction* x : flow_.live() | std::views::reverse) {
      Facts& own = of(x);
      own.step = IsAnchor(x) ? 2 * own.depth : 2 * own.depth + 1;
      int first_use = INT_MAX;
      for (const Instruction* user : flow_.users(x))
        first_use = std::min(first_use, of(user).step);
      const bool is_early =
          IsAnchor(x) || flow_.translation(x) == nullptr ||
          (!own.repeated && own.depth > 0 && (own.stored || Reduces(x)));
      own.step = is_early ? std::min(own.step, first_use) : first_use;
    }
  }

  Region RegionOf(Turn turn, const Instructions& members) {
    Region region;
    std::set<const Instruction*, ByIndex> body;
    std::set<const Instruction*, ByIndex> inputs;
    for (const Instruction* x : members) {
      if (of(x).last_use > turn) region.outputs.push_back(x);
    }
    Instructions pending = region.outputs;
    while (!pending.empty()) {
      const Instruction* x = pending.back();
      pending.pop_back();
      if (!of(x).repeated && of(x).turn != turn) {
        inputs.insert(x);
      } else if (body.insert(x).second) {
        std::ranges::copy(flow_.sources(x), std::back_inserter(pending));
      }
    }
    region.body.assign(body.begin(), body.end());
    std::ranges::sort(region.body, {}, [&](const Instruction* x) {
      return std::pair(of(x).step, flow_.position(x));
    });
    region.inputs.assign(inputs.begin(), inputs.end());
    return region;
  }

  const Dataflow& flow_;
  PartitionOptions options_;
  std::vector<Facts> facts_;
  std::vector<Turn> round_starts_;  // By depth.
};

}  // namespace

std::vector<Region> Partition(const Dataflow& flow,
                              const std::vector<Scores>& scores,
                              const PartitionOptions& options) {
  return Partitioner(flow, scores, options).Run();
}

}  // namespace sednn::hlo
