// Streams tensors through a ring in shared memory by asynchronous copies, so
// that the bytes under way cost no registers.
#pragma once

#include "cuda/device/isa/async_copy.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device {

// The dynamic shared memory, from a byte on.
template <class T>
DEVICE T* Shared(int offset = 0) {
  return reinterpret_cast<T*>(DynamicShared() + offset);
}

// A place in a ring.
struct Slot {
  DEVICE static Slot At(int offset) {
    return {Opaque(SharedAddress(Shared<char>(offset)))};
  }
  DEVICE Slot operator+(int bytes) const { return {address + bytes}; }
  template <class T>
  DEVICE T& As() const {
    return *static_cast<T*>(SharedPointer(address));
  }

  u32 address;
};

// As `Load`, into a slot, and where it can without waiting.
template <int N, bool Wide = true, class S>
DEVICE void Fetch(Slot to, const S* from, int count) {
  if constexpr (Wide) {
    CopyAsync<N * sizeof(S)>(to.address, from, count > 0);
  } else {
    to.As<Vector<S, N>>() = Load<N, false>(from, count);
  }
}

// Over `count` items, of which `Depth` are under way. `fetch` and `use` each
// see them in order.
template <int Depth>
struct Pipeline {
  template <class FetchItem>
  DEVICE static void Start(int count, FetchItem fetch) {
    ROLLED
    for (int i = 0; i < Depth; ++i) {
      if (i < count) fetch(i);
      CommitCopies();
    }
  }

  template <class FetchItem, class UseItem>
  DEVICE static void Run(int count, FetchItem fetch, UseItem use) {
    ROLLED
    for (int i = 0; i < count; ++i) {
      AwaitOldest();
      use(i);
      if (i + Depth < count) fetch(i + Depth);
      CommitCopies();
    }
  }

  DEVICE static void AwaitOldest() { AwaitCopies<Depth - 1>(); }
};

}  // namespace sednn::gpu::device
