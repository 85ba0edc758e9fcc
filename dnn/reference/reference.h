#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn {

// What the graph means: plain f64 loops over the primitives, on one thread.
// Floats round only where the graph says `convert`, and integers are exact.
// Takes a tensor per input, and gives one per output: i64 for i64, else f64.
absl::StatusOr<std::vector<Tensor>> EvaluateInF64(
    const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace sednn
