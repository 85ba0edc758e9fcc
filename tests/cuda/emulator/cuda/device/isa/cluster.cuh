// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

using emulator::SynchronizeCluster;

template <class T>
DEVICE T* InBlock(T* shared, int rank) {
  return static_cast<T*>(emulator::InBlock(shared, rank));
}

}  // namespace sednn::gpu::device
