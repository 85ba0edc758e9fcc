#pragma once

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "hlo/partition.h"

namespace sednn::hlo {

// Its ports are the region's inputs and outputs, all row-major. Each value has
// the name of its instruction.
absl::StatusOr<Graph> GraphOf(const Dataflow& flow, const Region& region);

}  // namespace sednn::hlo
