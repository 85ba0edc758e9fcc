#pragma once

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "hlo/image_layouts.h"
#include "hlo/partition.h"

namespace sednn::hlo {

// Its ports are the region's inputs and outputs, which are row-major unless
// `strides` has them. Values have the names of their instructions.
absl::StatusOr<Graph> GraphOf(const Dataflow& flow, const Region& region,
                              const PortStrides& strides);

}  // namespace sednn::hlo
