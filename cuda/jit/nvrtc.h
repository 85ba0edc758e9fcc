#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "cuda/runtime/vendor_apis.h"

namespace sednn::gpu {

// `source` may include the files of cuda/device. `approximates` is as in
// `KernelSource`. `report` gets what the assembler says of registers and speed.
//
// For a GPU that this NVRTC does not know, it gives PTX for the closest earlier
// one, which the driver compiles as it loads it.
absl::StatusOr<std::string> CompileToCubin(const NvrtcApi& nvrtc,
                                           const std::string& source,
                                           int compute_capability,
                                           bool approximates = false,
                                           std::string* report = nullptr);

// The bytes of static shared memory that a block of the cubin's one kernel
// takes. PTX does not say.
std::optional<int64_t> SharedMemoryOf(std::string_view cubin);

}  // namespace sednn::gpu
