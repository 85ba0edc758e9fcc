// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

// The kernel's caller defines it, with the launch's size.
extern char dynamic_shared[];

DEVICE char* DynamicShared() { return dynamic_shared; }

DEVICE u32 SharedAddress(const void* pointer) {
  return static_cast<const char*>(pointer) - emulator::grid.shared;
}

DEVICE void* SharedPointer(u32 address) {
  return emulator::grid.shared + address;
}

// A misaligned store traps, as it would on a GPU.
template <class... Word>
DEVICE void StoreGlobal(u32* to, Word... words) {
  struct alignas(4 * sizeof...(Word)) Aligned {
    u32 words[sizeof...(Word)];
  };
  *reinterpret_cast<Aligned*>(to) = {words...};
}

DEVICE void LoadOnce(u32 (&x)[4], const void* from) {
  struct alignas(16) Aligned {
    u32 words[4];
  };
  const Aligned vector = *static_cast<const Aligned*>(from);
  for (int i = 0; i < 4; ++i) x[i] = vector.words[i];
}

}  // namespace sednn::gpu::device
