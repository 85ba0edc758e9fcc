// A computation as the pass sees it: which instructions a graph can take, and
// what each then reads.
#pragma once

#include <vector>

#include "hlo/translate/translation.h"

namespace sednn::hlo {

class Dataflow {
 public:
  // The computation must outlive this.
  explicit Dataflow(const Computation& computation);

  // Keeps an instruction out of all graphs.
  void Leave(const Instructions& instructions, std::string_view reason);

  const Computation& computation() const { return computation_; }
  size_t size() const { return translations_.size(); }

  // In order, and without those that only serve another's translation.
  const Instructions& live() const { return live_; }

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

  // All that it waits for, and all that wait for it.
  const Instructions& sources(const Instruction* x) const {
    return sources_[x->index];
  }
  const Instructions& users(const Instruction* x) const {
    return users_[x->index];
  }

 private:
  void Connect();

  const Computation& computation_;
  std::vector<absl::StatusOr<Translation>> translations_;
  Instructions live_;
  std::vector<Instructions> sources_;
  std::vector<Instructions> users_;
};

// Orders sets and maps as the computation does, whatever the addresses are.
struct ByPosition {
  bool operator()(const Instruction* a, const Instruction* b) const {
    return a->index < b->index;
  }
};

}  // namespace sednn::hlo
