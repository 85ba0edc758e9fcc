// Rewrites that let engines fuse the ops of an image model that keeps its
// channels last, as JAX's do.
#pragma once

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn::hlo {

// Convolutions, pooling and batch norms take [N, C, ...], so each comes between
// two transposes. This moves the one after them past the pointwise ops that
// follow, until it cancels the next. Memory is laid out as before.
absl::StatusOr<Graph> SinkTransposes(const Graph& graph);

// A batch norm's kernel can write y > 0 for the ReLU after it as one bit per
// element. This has the selects that use such a mask read those bits.
absl::StatusOr<Graph> PackReluMasks(const Graph& graph);

}  // namespace sednn::hlo
