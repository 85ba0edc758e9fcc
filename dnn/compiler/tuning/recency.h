#pragma once

#include <cstdint>

#include "dnn/compiler/match.h"

namespace sednn {

// Sets each offer's `cold_inputs`: those that a running model would not find in
// an L2 cache of this size.
//
// - A weight, or what `Bind` makes of weights, is cold.
// - Any other value is warm until the ops after its producer have moved a
//   cache's worth of bytes. An activation saved for the backward is cold.
// - An input of the graph counts as produced just before the graph's first op.
//   But callers often declare no weights, so one that feeds a later operand of
//   an anchor (a filter, a product's b, cached keys) is cold.
//
// Equal pieces share an offer, which follows the majority of them.
void FindColdInputs(const Layout& layout, const Matches& matches,
                    int64_t cache_size);

}  // namespace sednn
