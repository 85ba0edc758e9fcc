#include "dnn/compiler/schedule.h"

#include <algorithm>
#include <deque>
#include <map>

#include "dnn/compiler/branches.h"
#include "dnn/compiler/cover.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn {
namespace {

// Hands out offsets, first fit.
class Arena {
 public:
  int64_t Take(int64_t bytes) {
    if (bytes == 0) return 0;
    bytes = RoundUp(bytes, kWorkspaceAlignment);
    // The last gap has no end, so one always fits.
    const auto gap = std::ranges::find_if(
        gaps_, [&](const auto& g) { return g.second - g.first >= bytes; });
    const auto [start, end] = *gap;
    gaps_.erase(gap);
    if (start + bytes < end) gaps_[start + bytes] = end;
    taken_[start] = start + bytes;
    size_ = std::max(size_, start + bytes);
    return start;
  }

  // A second release of one offset does nothing.
  void Release(int64_t offset) {
    const auto block = taken_.extract(offset);
    if (block.empty()) return;
    if (block.mapped() - offset > most_resting_)
      return Free(offset, block.mapped());
    resting_.emplace_back(offset, block.mapped());
    resting_bytes_ += block.mapped() - offset;
    while (resting_bytes_ > most_resting_ || resting_.size() > kRestingBlocks) {
      const auto [start, end] = resting_.front();
      resting_.pop_front();
      resting_bytes_ -= end - start;
      Free(start, end);
    }
  }

  // From now on, the blocks that were released last are not used again at once.
  // That would keep the steps that use them from running side by side.
  void RestBlocks() { most_resting_ = kRestingBytes; }

  int64_t size() const { return size_; }

 private:
  static constexpr int64_t kRestingBytes = 8 << 20;
  static constexpr size_t kRestingBlocks = 8;

  void Free(int64_t start, int64_t end) {
    if (const auto above = gaps_.extract(end)) end = above.mapped();
    const auto next = gaps_.lower_bound(start);
    if (next != gaps_.begin() && std::prev(next)->second == start) {
      std::prev(next)->second = end;
    } else {
      gaps_[start] = end;
    }
  }

  int64_t most_resting_ = 0;
  int64_t resting_bytes_ = 0;
  // From start to end.
  std::deque<std::pair<int64_t, int64_t>> resting_;
  std::map<int64_t, int64_t> taken_;
  std::map<int64_t, int64_t> gaps_ = {{0, INT64_MAX}};
  int64_t size_ = 0;
};

class Scheduler {
 public:
  Scheduler(const Layout& layout, const Matches& matches,
            const std::vector<const Match*>& cover)
      : layout_(layout), matches_(matches) {
    for (const auto& [base, port] : layout.ports) {
      homes_[base] = {Location::kPort, port};
    }
    for (const Match* match : cover) {
      for (const ValueId id : match->inputs) {
        // A reader in every run outlasts any reader at bind time.
        const Match*& last = last_readers_[layout.placements[id].base];
        if (last == nullptr || AtBind(*last) || !AtBind(*match)) last = match;
      }
    }
  }

  Instruction Add(const Match& match, int position) {
    Instruction instruction{Built(*match.offer), NameOf(layout_, match.region),
                            AtBind(match)};
    Arena& arena = instruction.at_bind ? bind_workspace : workspace;
    for (const ValueId id : match.outputs) {
      if (homes_.contains(id)) continue;
      const int64_t bytes =
          SpanBytes(layout_.graph.type(id), layout_.placements[id].strides);
      homes_[id] = instruction.at_bind && !AtBind(*last_readers_.at(id))
                       ? Location{Location::kFolded, 0, folded.Take(bytes)}
                       : Location{Location::kWorkspace, 0, arena.Take(bytes)};
    }
    if (const int64_t bytes = instruction.built->step->workspace_size()) {
      instruction.workspace_offset = arena.Take(bytes);
      arena.Release(instruction.workspace_offset);
    }
    for (const ValueId id : match.inputs) {
      instruction.operands.push_back(Locate(id));
      const ValueId base = layout_.placements[id].base;
      if (writers_.contains(base)) instruction.reads.push_back(writers_[base]);
      if (last_readers_.at(base) == &match &&
          homes_.at(base).space == Location::kWorkspace) {
        arena.Release(homes_.at(base).offset);
      }
    }
    for (const ValueId id : match.outputs) {
      instruction.operands.push_back(Locate(id));
      writers_[id] = position;
    }
    instruction.declined = DeclinesOf(match);
    return instruction;
  }

  Arena workspace;
  Arena bind_workspace;
  Arena folded;

 private:
  bool AtBind(const Match& match) const {
    return layout_.at_bind[match.region.back()];
  }

  Location Locate(ValueId id) const {
    const Placement& place = layout_.placements[id];
    Location location = homes_.at(place.base);
    location.offset += place.offset * ByteWidth(layout_.graph.type(id).dtype);
    return location;
  }

  std::shared_ptr<const BuiltPiece> Built(const Offer& offer) {
    std::shared_ptr<const BuiltPiece>& built = built_[&offer];
    if (built == nullptr) {
      const Candidate& best = offer.candidates[0];
      built = std::make_shared<BuiltPiece>(BuiltPiece{
          offer.piece, best.plan, best.step, best.measured, best.checked});
    }
    return built;
  }

  std::vector<Declined> DeclinesOf(const Match& match) const {
    std::vector<Declined> declined = match.offer->declined;
    const auto unfused = matches_.unfused.find(match.region.front());
    if (unfused == matches_.unfused.end()) return declined;
    // That an engine which declines the piece declines a longer one is no news.
    for (const Declined& longer : unfused->second) {
      if (std::ranges::count(declined, longer.engine, &Declined::engine) == 0) {
        declined.push_back(longer);
      }
    }
    return declined;
  }

  const Layout& layout_;
  const Matches& matches_;
  std::map<ValueId, Location> homes_;             // By base.
  std::map<ValueId, const Match*> last_readers_;  // By base.
  std::map<ValueId, int> writers_;                // By base.
  std::map<const Offer*, std::shared_ptr<const BuiltPiece>> built_;
};

}  // namespace

void Schedule(const Layout& layout, const Matches& matches,
              const std::vector<const Match*>& cover, Program& program) {
  Scheduler scheduler(layout, matches, cover);
  if (program.device.compute_capability > 0 &&
      program.options.workspace_limit < 0)
    scheduler.workspace.RestBlocks();
  for (int i = 0; i < std::ssize(cover); ++i) {
    program.instructions.push_back(scheduler.Add(*cover[i], i));
  }
  program.workspace_size = scheduler.workspace.size();
  program.bind_workspace_size = scheduler.bind_workspace.size();
  program.folded_size = scheduler.folded.size();
  FindBranches(program);
}

}  // namespace sednn
