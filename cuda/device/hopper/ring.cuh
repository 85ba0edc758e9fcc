// Buffers in shared memory that one side fills and the other empties, in turn.
#pragma once

#include "cuda/device/isa/barrier.cuh"
#include "cuda/device/isa/memory.cuh"

namespace sednn::gpu::device {

// Where the dynamic shared memory starts, aligned as panels need.
DEVICE u32 SharedBase() {
  extern __shared__ __align__(1024) char aligned_shared[];
  return SharedAddress(aligned_shared);
}

// A position in a ring of `Slots` buffers of `Bytes` each, from byte `At` of
// shared memory on. Each has two barriers, full and empty, from `BarriersAt`
// on. Every user of the ring keeps a position of its own.
template <int Slots, int Bytes, int At, int BarriersAt>
class Ring {
 public:
  static constexpr int kBytes = Bytes;
  // A ring that lies after this one.
  template <int OtherSlots, int OtherBytes>
  using Then =
      Ring<OtherSlots, OtherBytes, At + Slots * Bytes, BarriersAt + 16 * Slots>;
  static constexpr int kEnd = At + Slots * Bytes;
  static constexpr int kBarriersEnd = BarriersAt + 16 * Slots;

  // One thread calls it, as it would `InitBarrier`.
  DEVICE static void Init(int fillers, int emptiers) {
    UNROLL
    for (int i = 0; i < Slots; ++i) {
      InitBarrier(SharedBase() + BarriersAt + 16 * i, fillers);
      InitBarrier(SharedBase() + BarriersAt + 16 * i + 8, emptiers);
    }
  }

  DEVICE u32 slot() const { return slot_; }
  DEVICE u32 address() const { return SharedBase() + At + slot_ * Bytes; }
  DEVICE u32 full() const { return SharedBase() + BarriersAt + 16 * slot_; }
  DEVICE u32 empty() const { return full() + 8; }

  // Gives the current position, and moves on.
  DEVICE Ring Next() {
    const Ring current = *this;
    if (Slots == 1 || ++slot_ == Slots) slot_ = 0, lap_ ^= 1;
    return current;
  }

  DEVICE void AwaitFull() const { AwaitPhase(full(), lap_); }
  // In the first lap, it does not wait.
  DEVICE void AwaitEmpty() const { AwaitPhase(empty(), lap_ ^ 1); }
  // One arrival for a whole warp, whose tensor cores have read the buffer.
  DEVICE void Release() const {
    __syncwarp();
    ArriveAsWarp(empty());
  }
  // The same in each block of a cluster, whose blocks fill each other's
  // buffers.
  template <int Blocks>
  DEVICE void ReleaseInCluster() const {
    if constexpr (Blocks == 1) return Release();
    __syncwarp();
    if (Lane() < Blocks) ArriveInBlock(empty(), Lane());
  }
  // One for each thread that has read it by loads of its own.
  DEVICE void ReleaseAsThread() const { Arrive(empty()); }

  // A filler waits until all buffers are empty. No other block then has
  // anything left to do in this one's memory.
  DEVICE void Drain() {
    for (int i = 0; i < Slots; ++i) Next().AwaitEmpty();
  }

 private:
  u32 slot_ = 0;
  u32 lap_ = 0;
};

}  // namespace sednn::gpu::device
