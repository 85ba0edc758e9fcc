#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn::cli {

struct Inputs {
  std::vector<Tensor> tensors;      // By input of the graph.
  std::vector<std::string> random;  // The names of those that no file gave.
};

// Matches the tensors of safetensors files by name. What none gives is random,
// but if they give any weight they must give all.
absl::StatusOr<Inputs> GatherInputs(const Graph& graph,
                                    const std::vector<std::string>& paths);

}  // namespace sednn::cli
