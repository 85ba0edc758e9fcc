// Divides a computation between XLA and sednn.
//
// Every instruction gets a turn, which is no earlier than those of its
// operands. XLA has the even turns, and each odd one is a region, so no region
// can wait for itself. The rules are:
//
//  - An anchor takes the first odd turn that it can, which makes regions large.
//  - A value that must be in memory anyway, or is a reduction, joins the region
//    that it follows. Any other goes to its first user, so that it can be fused
//    there, be that in a region or in XLA.
//  - A value that is larger than all that it is computed from has no turn. Each
//    user repeats it. So it is with attention's scores, which lets a backward
//    be fused even if its forward is in another region.
//  - A call starts only when all operands are there, and gives all results at
//    once. So a region ends where it would hold back a large collective.
#pragma once

#include <vector>

#include "hlo/dataflow.h"
#include "hlo/scores.h"

namespace sednn::hlo {

struct Region {
  Instructions body;  // In order, with those that it repeats.
  Instructions inputs;
  Instructions outputs;
};

struct PartitionOptions {
  // The computation writes results over its parameters. XLA's own last op can
  // do that in place, where a call would be followed by a copy.
  bool updates_in_place = false;
  // Regions need no anchor, and take all that they can.
  bool greedy = false;
};

// In an order in which they can run. None of `scores` may escape.
std::vector<Region> Partition(const Dataflow& flow,
                              const std::vector<Scores>& scores,
                              const PartitionOptions& options);

}  // namespace sednn::hlo
