#pragma once

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn {

// Tensor cores read a pixel's channels in 16-byte words, so a convolution over
// fewer, such as an image's three, wastes most of each. This moves the phases
// of such a convolution's stride into its channels and fills up the last word.
//
// A filter that the stride does not divide gains taps of zero, through which an
// infinity or NaN in x reaches the outputs next to those that it should.
absl::StatusOr<Graph> WidenChannels(const Graph& graph);

}  // namespace sednn
