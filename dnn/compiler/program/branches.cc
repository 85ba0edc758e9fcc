#include "dnn/compiler/program/branches.h"

#include <algorithm>
#include <array>
#include <map>

namespace sednn {
namespace {

constexpr int kLines = 4;
constexpr double kShortMicroseconds = 10;  // At the roofline.

// A line is a sequence of steps that run in order, as on one stream. This holds
// a step of each line, or kNone, and stands for the line's earlier steps too.
struct Progress : std::array<int, kLines> {
  Progress() : array() { fill(kNone); }

  void Include(const Progress& other) {
    std::ranges::transform(*this, other, begin(), std::ranges::max);
  }
};

// Who last wrote and read each byte of one buffer.
class History {
 public:
  void AddConflicts(int64_t start, int64_t size, bool writes,
                    Progress& conflicts) {
    const auto end = CutAt(start + size);
    for (auto range = CutAt(start); range != end; ++range)
      conflicts.Include(writes ? range->second.users : range->second.writers);
  }

  // After `AddConflicts`.
  void Add(int64_t start, int64_t size, bool writes, const Progress& step) {
    if (size == 0) return;
    const auto end = CutAt(start + size);
    auto range = CutAt(start);
    if (writes) {
      range->second = {step, step};
      ranges_.erase(++range, end);
      return;
    }
    for (; range != end; ++range) range->second.users.Include(step);
  }

 private:
  struct Uses {
    Progress writers;
    Progress users;
  };

  std::map<int64_t, Uses>::iterator CutAt(int64_t offset) {
    return ranges_
        .try_emplace(offset, std::prev(ranges_.upper_bound(offset))->second)
        .first;
  }

  std::map<int64_t, Uses> ranges_ = {{0, {}}};  // By their starts.
};

class Brancher {
 public:
  explicit Brancher(const Program& program)
      : program_(program), ports_(program.ports.size()) {}

  // Gives the steps that it waits for, without those that others imply.
  std::vector<int> Add(const Instruction& instruction) {
    const std::vector<Access> accesses = AccessesOf(instruction);
    Progress needed;
    for (const auto& [history, start, size, writes] : accesses)
      history->AddConflicts(start, size, writes, needed);
    const int line =
        IsShort(*instruction.built) ? FreestLine(Reached(needed)) : 0;
    needed[line] = tails_[line];

    std::vector<int> after;
    for (int i = 0; i < kLines; ++i) {
      Progress others = needed;
      others[i] = kNone;
      if (Reached(others)[i] < needed[i]) after.push_back(needed[i]);
    }
    Progress step;
    step[line] = tails_[line] = static_cast<int>(reached_.size());
    Progress all = Reached(needed);
    all.Include(step);
    reached_.push_back(all);
    for (const auto& [history, start, size, writes] : accesses)
      history->Add(start, size, writes, step);
    return after;
  }

 private:
  struct Access {
    History* history;
    int64_t start;
    int64_t size;
    bool writes;
  };

  std::vector<Access> AccessesOf(const Instruction& instruction) {
    const auto& [piece, plan, step, measured, checked] = *instruction.built;
    std::vector<Access> accesses;
    for (int i = 0; i < piece.port_count(); ++i) {
      const auto [space, port, offset] = instruction.operands[i];
      if (space == Location::kFolded) continue;  // No run writes it.
      History* history = &workspace_;
      if (space == Location::kPort) {
        const int aliased = program_.ports[port].aliases;
        history = &ports_[aliased == kNone ? port : aliased];
      }
      accesses.push_back({history, offset, piece.port(i).bytes(),
                          piece.port(i).role == Role::kOutput});
    }
    accesses.push_back({&workspace_, instruction.workspace_offset,
                        step->workspace_size(), true});
    return accesses;
  }

  bool IsShort(const BuiltPiece& built) {
    const auto [known, fresh] = is_short_.try_emplace(&built);
    if (fresh)
      known->second =
          built.piece.RooflineMicroseconds(program_.device, built.plan.tf32) <
          kShortMicroseconds;
    return known->second;
  }

  // All that has ended once `steps` have.
  Progress Reached(const Progress& steps) const {
    Progress all;
    for (const int step : steps) {
      if (step != kNone) all.Include(reached_[step]);
    }
    return all;
  }

  // The first line that has ended anyway, or else the side line that was
  // extended longest ago.
  int FreestLine(const Progress& ended) const {
    for (int line = 0; line < kLines; ++line) {
      if (ended[line] == tails_[line]) return line;
    }
    return static_cast<int>(std::min_element(tails_.begin() + 1, tails_.end()) -
                            tails_.begin());
  }

  const Program& program_;
  History workspace_;
  std::vector<History> ports_;
  Progress tails_;
  std::vector<Progress> reached_;  // By step, itself included.
  std::map<const BuiltPiece*, bool> is_short_;
};

}  // namespace

void FindBranches(Program& program) {
  Brancher brancher(program);
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    if (program.instructions[i].at_bind) continue;
    program.run.push_back(i);
    program.after.push_back(brancher.Add(program.instructions[i]));
  }
}

}  // namespace sednn
