// Copies from global to shared memory that a thread starts and awaits later.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// Copies `Size` bytes, or unless they exist, zeros. It takes no cache hint:
// with one, CUDA 13.0 may assemble an illegal instruction.
template <int Size>
DEVICE void CopyAsync(u32 to, const void* from, bool exists) {
#define SEDNN_COPY(form)                                           \
  asm volatile("{.reg .pred zeros; setp.eq.u32 zeros, %3, 0;" form \
               " [%0], [%1], %2, zeros;}" ::"r"(to),               \
               "l"(from), "n"(Size), "r"(u32{exists})              \
               : "memory")
  if constexpr (Size == 16) {
    SEDNN_COPY("cp.async.cg.shared.global.L2::128B");
  } else {
    SEDNN_COPY("cp.async.ca.shared.global");
  }
#undef SEDNN_COPY
}

// Copies the first `bytes` of a word, and zeros after them.
DEVICE void CopyPartAsync(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to),
               "l"(from), "r"(bytes)
               : "memory");
}

// Makes a group of the thread's copies since the last one.
DEVICE void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the thread's latest `Pending` groups.
template <int Pending>
DEVICE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Asks the L2 cache for whole 16-byte vectors, where the GPU can.
DEVICE void Prefetch(const void* from, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from),
               "r"(bytes));
#endif
}

// Likewise for the 32 bytes around an address, on any GPU.
DEVICE void PrefetchSector(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

}  // namespace sednn::gpu::device
