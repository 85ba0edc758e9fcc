// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

DEVICE void PrefetchSector(const void* at) {
  static_cast<void>(*static_cast<const volatile char*>(at));
}

// It reads both ends, so that one past the tensor can fault.
DEVICE void Prefetch(const void* from, int bytes) {
  if (u64(from) % 16 != 0 || bytes % 16 != 0) __builtin_trap();
  const auto* const first = static_cast<const volatile char*>(from);
  static_cast<void>(first[0] + first[bytes - 1]);
}

}  // namespace sednn::gpu::device
