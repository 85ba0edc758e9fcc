// A computation as the pass sees it: which instructions a graph can take, and
// what each then reads.
#pragma once

#include <set>
#include <vector>

#include "hlo/translate/translation.h"

namespace sednn::hlo {

// Another translation for an instruction.
struct Shortcut {
  const Instruction* instruction;
  Translation translation;
};
using Shortcuts = std::vector<Shortcut>;

class Dataflow {
 public:
  // The computation must outlive this.
  explicit Dataflow(const Computation& computation);

  // Skips those that are invalid, and all if they would make a cycle.
  void Take(const Shortcuts& shortcuts);

  // Keeps an instruction out of all graphs.
  void Leave(const Instructions& instructions, std::string_view reason);

  const Computation& computation() const { return computation_; }
  size_t size() const { return translations_.size(); }

  // Each after its sources, and without those that nothing needs any more.
  const Instructions& live() const { return live_; }
  int position(const Instruction* x) const { return positions_[x->index]; }

  // Null if it stays with XLA.
  const Translation* translation(const Instruction* x) const {
    return translations_[x->index].ok() ? &*translations_[x->index] : nullptr;
  }
  std::string_view why_left(const Instruction* x) const {
    return translations_[x->index].status().message();
  }
  bool Does(const Instruction* x, Work work) const {
    return translation(x) != nullptr && translation(x)->work == work;
  }

  // By index: the most anchors on a path to it, with itself, but for `skipped`.
  std::vector<int> Depths(const std::set<const Instruction*>& skipped) const;

  // All that it waits for, and all that wait for it.
  const Instructions& sources(const Instruction* x) const {
    return sources_[x->index];
  }
  const Instructions& users(const Instruction* x) const {
    return users_[x->index];
  }

 private:
  // False if there is a cycle.
  bool Connect();

  const Computation& computation_;
  std::vector<absl::StatusOr<Translation>> translations_;
  Instructions live_;
  std::vector<int> positions_;
  std::vector<Instructions> sources_;
  std::vector<Instructions> users_;
};

// Orders sets and maps as the computation does, whatever the addresses are.
struct ByIndex {
  bool operator()(const Instruction* a, const Instruction* b) const {
    return a->index < b->index;
  }
};

}  // namespace sednn::hlo
