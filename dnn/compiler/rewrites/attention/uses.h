// Reads the second half of a spelled-out attention: from the softmax to the
// products and sums that give o and the gradients.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "dnn/compiler/rewrites/attention/scores.h"

namespace sednn::spelled {

// A value that one of the ops' results can stand for. With P for the
// probabilities, M for `keep` and dS = P (M do·v - Σ P M do·v), it is
// `value.factor` times:
//
//   o      (P M) v                  dq     (dS slope) k
//   dv     (P M)ᵀ do                dk     (dS slope)ᵀ q
//   dbias  dS
//
// summed wherever its place does not vary. `slope` is that of the cap, the
// selects and a variable scale, and q and k are without their factors.
struct Result {
  std::string_view name;
  Source value;
  size_t term = 0;  // For dbias.
};

struct Uses {
  Source v;
  int64_t value_size = 0;
  std::optional<Source> d_o;
  std::optional<Source> keep;  // Dropout's mask.
  // Whether these are selects, which hide a NaN where a product does not.
  bool keep_selects = false;
  bool gradient_selects = false;
  std::vector<Result> results;
};

// Nothing if the scores or the probabilities have any other use.
std::optional<Uses> ReadUses(const Graph& graph, const Scores& scores);

}  // namespace sednn::spelled
