// The two kernels that streams need.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace sednn::gpu {

// Holds the stream until `*released` reaches `ticket`, or for 20 ms. `released`
// lies in pinned host memory.
cudaError_t LaunchDelay(cudaStream_t stream, const volatile uint64_t* released,
                        uint64_t ticket);

// `width` is 2 or 4 bytes.
cudaError_t LaunchFill(cudaStream_t stream, void* to, uint32_t pattern,
                       int width, uint64_t count);

}  // namespace sednn::gpu
