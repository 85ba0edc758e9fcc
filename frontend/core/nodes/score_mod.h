#pragma once

#include "frontend/core/translation.h"

namespace sednn::frontend {

// Turns the nodes that a score modification added into attention's keywords
// `score_mod`, `score_slope` and `aux0` to `aux3`.
//
// Nodes that need nothing of the score run before the attention. If the others
// then read too many tensors, so do those that need only its positions.
absl::Status TranslateScoreMod(Translation& t,
                               const std::vector<NodeSpec>& body,
                               const Dims& scores, Keywords& keywords);

}  // namespace sednn::frontend
