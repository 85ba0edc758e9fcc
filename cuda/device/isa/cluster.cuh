// Blocks that run together and reach each other's shared memory. Before sm_90
// every cluster is one block.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// As `__syncthreads`, for all blocks of the cluster.
DEVICE void SynchronizeCluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

// The same place in the shared memory of a block of the cluster. That block
// must have started, and must not end while the place is in use.
template <class T>
DEVICE T* InBlock(T* shared, int rank) {
#if __CUDA_ARCH__ >= 900
  return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
#else
  return shared;
#endif
}

}  // namespace sednn::gpu::device
