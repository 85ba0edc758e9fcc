// Hopper's copy engine, the tensor memory accelerator.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// What cuda/runtime/tensor_map.h encodes. A kernel takes it as a
// `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Starts to copy the box at these coordinates of a matrix, with zeros for what
// lies outside. All its bytes count on `barrier`. `to` is a multiple of 128.
DEVICE void LoadBox(u32 to, const TensorMap& map, u32 barrier, int column,
                    int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx"
      "::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(column), "r"(row)
      : "memory");
}

}  // namespace sednn::gpu::device
