#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

inline constexpr int kWarpSize = 32;

// Later GPUs have other tensor cores.
inline bool HasWgmma(const DeviceDescription& device) {
  return device.compute_capability == 90;
}

// Every GPU with clusters can run this many blocks as one, also in a green
// context.
inline constexpr int kPortableCluster = 8;

// The one place where kernels are launched. `function` is a `cudaKernel_t`, or
// the address of a `__global__` function.
absl::Status LaunchFunction(Stream& stream, const void* function,
                            const LaunchDimensions& dimensions,
                            const KernelArgs& args);

// The dynamic shared memory that each of this many blocks on one multiprocessor
// can have, if it has no more than 1 KiB of static.
int64_t SharedBytesFor(int blocks, const DeviceDescription& device);

}  // namespace sednn::gpu
