#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace sednn::gpu {

inline absl::Status ToStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Clears it, unless it has ruined the context.
  return {error == cudaErrorMemoryAllocation
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kInternal,
          absl::StrCat(action, ": ", cudaGetErrorString(error))};
}

// Calls a function of the CUDA runtime, and names it in an error.
#define CUDA_CALL(function, ...) \
  ::sednn::gpu::ToStatus(function(__VA_ARGS__), #function)

}  // namespace sednn::gpu
