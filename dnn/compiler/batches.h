// Lets many small tensors share a launch, as in an optimizer's step.
#pragma once

#include <vector>

#include "dnn/compiler/match.h"

namespace sednn {

// Reorders a built cover, so that short steps with equal pieces are neighbours
// where none needs another. Gives the offers that then have such neighbours.
std::vector<Offer*> GatherBatches(const Layout& layout,
                                  std::vector<const Match*>& cover);

}  // namespace sednn
