#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "absl/status/status.h"

namespace sednn::gpu {

// Gives `graph` a reference to `owner`. Its clones, instances and launches
// share that, and once the last has ended a background thread drops it.
absl::Status AddReference(cudaGraph_t graph, std::shared_ptr<const void> owner);

}  // namespace sednn::gpu
