#pragma once

#include "hlo/dataflow.h"
#include "hlo/scores.h"

namespace sednn::hlo {

// The large reductions that are applied to their tensor again but are no op of
// sednn's, with the instructions that apply them. A group norm has such, and so
// has a batch norm across devices. XLA repeats their cheap terms in each pass,
// where sednn would store them.
Instructions FindPlainNorms(const Dataflow& flow,
                            const std::vector<Scores>& scores);

}  // namespace sednn::hlo
