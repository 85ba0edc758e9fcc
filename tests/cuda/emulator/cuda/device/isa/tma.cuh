// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

using TensorMap = emulator::RowMap;
using emulator::LoadBox;

DEVICE void PublishToAsyncReaders() {}

}  // namespace sednn::gpu::device
