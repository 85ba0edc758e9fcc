// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

DEVICE void AwaitPreviousKernel() {}
DEVICE void ReleaseNextKernel() {}

}  // namespace sednn::gpu::device
