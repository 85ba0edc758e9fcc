#include "dnn/compiler/program/branches.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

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

struct Access {
  int buffer;  // A port, or kNone for the workspace.
  int64_t start;
  int64_t size;
  bool writes;
};

using Accesses = std::vector<Access>;

Accesses AccessesOf(const Program& program, const Instruction& instruction) {
  const auto& [piece, plan, step, measured, checked] = *instruction.built;
  Accesses accesses;
  for (int i = 0; i < piece.port_count(); ++i) {
    const auto [space, port, offset] = instruction.operands[i];
    if (space == Location::kFolded) continue;  // No run writes it.
    int buffer = kNone;
    if (space == Location::kPort) {
      const int aliased = program.ports[port].aliases;
      buffer = aliased == kNone ? port : aliased;
    }
    accesses.push_back({buffer, offset, piece.port(i).bytes(),
                        piece.port(i).role == Role::kOutput});
  }
  accesses.push_back(
      {kNone, instruction.workspace_offset, step->workspace_size(), true});
  return accesses;
}

bool Conflict(const Accesses& first, const Accesses& second) {
  return std::ranges::any_of(first, [&](const Access& a) {
    return std::ranges::any_of(second, [&](const Access& b) {
      return a.buffer == b.buffer && (a.writes || b.writes) &&
             std::max(a.start, b.start) <
                 std::min(a.start + a.size, b.start + b.size);
    });
  });
}

// The longest that starts with that instruction, and what it accesses.
std::pair<Launch, Accesses> LaunchAt(const Program& program, int first) {
  const BuiltPiece& built = *program.instructions[first].built;
  const int64_t most =
      std::min<int64_t>(built.piece.batched ? built.step->batch_capacity() : 1,
                        std::ssize(program.instructions) - first);
  Launch launch = {first};
  Accesses accesses = AccessesOf(program, program.instructions[first]);
  for (; launch.count < most; ++launch.count) {
    const Instruction& next = program.instructions[first + launch.count];
    const Accesses own = AccessesOf(program, next);
    if (next.built.get() != &built || next.at_bind || Conflict(accesses, own))
      break;
    accesses.insert(accesses.end(), own.begin(), own.end());
  }
  return {launch, std::move(accesses)};
}

class Brancher {
 public:
  explicit Brancher(const Program& program) : program_(program) {}

  // Gives the steps that it waits for, without those that others imply.
  std::vector<int> Add(Launch launch, const Accesses& accesses) {
    Progress needed;
    for (const auto& [buffer, start, size, writes] : accesses)
      histories_[buffer].AddConflicts(start, size, writes, needed);
    const int line = IsShort(launch) ? FreestLine(Reached(needed)) : 0;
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
    for (const auto& [buffer, start, size, writes] : accesses)
      histories_[buffer].Add(start, size, writes, step);
    return after;
  }

 private:
  bool IsShort(Launch launch) {
    const BuiltPiece& built = *program_.instructions[launch.first].built;
    const auto [known, fresh] = rooflines_.try_emplace(&built);
    if (fresh)
      known->second =
          built.piece.RooflineMicroseconds(program_.device, built.plan.tf32);
    return launch.count * known->second < kShortMicroseconds;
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
  std::map<int, History> histories_;  // By buffer.
  Progress tails_;
  std::vector<Progress> reached_;  // By step, itself included.
  std::map<const BuiltPiece*, double> rooflines_;
};

}  // namespace

void FindBranches(Program& program) {
  Brancher brancher(program);
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    if (program.instructions[i].at_bind) continue;
    const auto [launch, accesses] = LaunchAt(program, i);
    program.run.push_back(launch);
    program.after.push_back(brancher.Add(launch, accesses));
    i += launch.count - 1;
  }
}

}  // namespace sednn
