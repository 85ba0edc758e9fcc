// Finds attention that a computation spells out, so that no region ends in the
// middle of one. Whether it is the op `attention` is for the compiler to say.
#pragma once

#include <set>
#include <vector>

#include "hlo/dataflow.h"

namespace sednn::hlo {

// A batched product, the softmax that follows it, and their gradients: all that
// the ops for attention would not store. The first member is that product.
struct Scores {
  Instructions members;
  bool escapes = false;  // Whether XLA reads or gives one of them.
};

std::vector<Scores> FindScores(const Dataflow& flow);

std::set<const Instruction*> MembersOf(const std::vector<Scores>& scores);

}  // namespace sednn::hlo
