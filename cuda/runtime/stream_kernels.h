// The small kernels that streams and command buffers need.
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

// Each gives a conditional node its value. An index out of range takes the last
// of `count` branches.
cudaError_t LaunchChooseBranch(cudaStream_t stream,
                               cudaGraphConditionalHandle node,
                               const int32_t* index, int count);
cudaError_t LaunchChooseByFlag(cudaStream_t stream,
                               cudaGraphConditionalHandle node,
                               const uint8_t* flag, int if_set, int otherwise);

// Launches a kernel that does nothing. The next kernel then cannot start before
// the previous one has ended, even if both allow that.
cudaError_t LaunchFence(cudaStream_t stream);
// Loads it, which its first launch would otherwise wait for.
cudaError_t LoadFence();

}  // namespace sednn::gpu
