#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn::cli {

struct Inputs {
  std::vector<Tensor> tensors;      // By input of the graph.
  std::vector<std::string> random;  // The names of those that no file gave.
  std::vector<std::string> files;   // All that `--inputs` led to.
};

// Matches the tensors of `--inputs` by name. What no file gives is random, but
// a weight only if there is no file, or with `--random-weights`.
absl::StatusOr<Inputs> GatherInputs(const Graph& graph, const Flags& flags);

}  // namespace sednn::cli
