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

// A row of a tensor of rank 5: its coordinates, from the second axis outward.
struct BoxPlace {
  int at[4];
};

DEVICE void LoadBox(u32 to, const TensorMap& map, u32 barrier, int column,
                    BoxPlace p) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx"
      "::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(column), "r"(p.at[0]), "r"(p.at[1]),
      "r"(p.at[2]), "r"(p.at[3])
      : "memory");
}

// To the same place in both blocks of a cluster of two, and on both barriers.
DEVICE void LoadBoxToPair(u32 to, const TensorMap& map, u32 barrier, int column,
                          BoxPlace p) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx"
      "::bytes.multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
      :
      : "r"(to), "l"(&map), "r"(barrier), "r"(column), "r"(p.at[0]),
        "r"(p.at[1]), "r"(p.at[2]), "r"(p.at[3]), "h"(u16{3})
      : "memory");
}

DEVICE void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Leaves out what lies outside the tensor.
DEVICE void StoreBox(const TensorMap& map, u32 from, int column, BoxPlace p) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
      " [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
      "r"(from), "r"(column), "r"(p.at[0]), "r"(p.at[1]), "r"(p.at[2]),
      "r"(p.at[3])
      : "memory");
}

// These two take plain runs of whole 16-byte words.
DEVICE void LoadBytes(u32 to, const void* from, int bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

DEVICE void AddBytes(f32* to, u32 from, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32"
      " [%0], [%1], %2;" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

// Makes a group of the thread's stores and additions since the last one.
DEVICE void CommitStores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until the thread's groups have read their shared memory.
DEVICE void AwaitStoreReads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// A thread that wrote shared memory calls this before the barrier after which
// the copy engine or wgmma reads it.
DEVICE void PublishToAsyncReaders() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace sednn::gpu::device
