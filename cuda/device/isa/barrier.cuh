// Hopper's mbarrier: 8 bytes of shared memory that count arrivals and the bytes
// of copies. A phase ends when both are complete.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// Other threads may use it after the block's next `__syncthreads`. The copy
// engine may once this thread has called `PublishToAsyncReaders`.
DEVICE void InitBarrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier),
               "r"(arrivals)
               : "memory");
}

// One arrival, which adds `bytes` to what the phase waits for.
DEVICE void ArriveExpecting(u32 barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
      "r"(bytes)
      : "memory");
}

// Waits for the end of the phase of this parity. The first has parity 0.
DEVICE void AwaitPhase(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; again:"
      " mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      " @!done bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// One arrival for a whole warp, which has converged.
DEVICE void ArriveAsWarp(u32 barrier) {
  asm volatile(
      "{.reg .pred one; elect.sync _|one, 0xffffffff;"
      " @one mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier)
      : "memory");
}

DEVICE void Arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier)
               : "memory");
}

// One arrival, once the thread's calls of `CopyAsync` so far have ended.
DEVICE void ArriveAfterCopies(u32 barrier) {
  asm volatile(
      "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier)
      : "memory");
}

// Other blocks may use the barriers that this thread has made, after the next
// `SynchronizeCluster`.
DEVICE void PublishBarriersToCluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// At the same barrier of a block of the cluster.
DEVICE void ArriveInBlock(u32 barrier, int rank) {
  asm volatile(
      "{.reg .u32 there; mapa.shared::cluster.u32 there, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

}  // namespace sednn::gpu::device
