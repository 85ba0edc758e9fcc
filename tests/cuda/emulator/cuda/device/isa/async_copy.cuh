// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/isa/memory.cuh"

namespace sednn::gpu::device {

template <int Size>
DEVICE void CopyAsync(u32 to, const void* from, bool exists) {
  if (to % Size != 0 || (exists && u64(from) % Size != 0)) __builtin_trap();
  for (int i = 0; i < Size; ++i) {
    static_cast<char*>(SharedPointer(to))[i] =
        exists ? static_cast<const char*>(from)[i] : 0;
  }
}

DEVICE void CommitCopies() {}

template <int Pending>
DEVICE void AwaitCopies() {}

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
