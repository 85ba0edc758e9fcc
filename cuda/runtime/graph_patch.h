#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/statusor.h"

namespace sednn::gpu {

// Gives the nodes of `graph` the parameters of those of `latest`, if both have
// the same kernels and fills in the same order, and says whether it did. The
// nodes stay, which `cudaGraphExecChildGraphNodeSetParams` relies on.
absl::StatusOr<bool> PatchNodes(cudaGraph_t graph, cudaGraph_t latest);

}  // namespace sednn::gpu
