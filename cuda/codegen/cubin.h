#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cuda/runtime/vendor_apis.h"

namespace sednn::gpu {

absl::StatusOr<std::string> CompileToCubin(const NvrtcApi& nvrtc,
                                           const std::string& source,
                                           int compute_capability);

// The bytes of shared memory that a block of the cubin's one kernel takes.
int64_t SharedMemoryOf(std::string_view cubin);

}  // namespace sednn::gpu
