// A block's part of a long row, of each of some tensors, which the copy engine
// brings to dynamic shared memory. All threads of a cluster make every call.
#pragma once

#include "cuda/device/isa/barrier.cuh"
#include "cuda/device/isa/cluster.cuh"
#include "cuda/device/isa/memory.cuh"
#include "cuda/device/isa/tma.cuh"

namespace sednn::gpu::device {

class RowStage {
 public:
  // The tensor maps count 8-byte words, and have boxes of this many in one row.
  static constexpr int kBoxWords = 256;

  // `bytes` is the size of all parts together.
  DEVICE explicit RowStage(int bytes) {
    __shared__ u64 barrier;
    barrier_ = SharedAddress(&barrier);
    if (threadIdx.x > 0) return;
    InitBarrier(barrier_, 1);
    PublishToAsyncReaders();
    ArriveExpecting(barrier_, bytes);
  }

  // Starts to copy the `part`th `length` elements of a row, which fill whole
  // boxes. Gives where they will lie.
  template <class S>
  DEVICE const S* Fetch(const TensorMap& map, int row, int part, int length) {
    const int words = length / 8 * sizeof(S);
    u64* const to = next_;
    next_ += words;
    if (threadIdx.x == 0) {
      ROLLED
      for (int i = 0; i < words; i += kBoxWords)
        LoadBox(SharedAddress(to + i), map, barrier_, part * words + i, row);
    }
    return reinterpret_cast<const S*>(to);
  }

  // After this the parts are there, and the cluster's blocks have all started.
  DEVICE void Await() const {
    SynchronizeCluster();
    AwaitPhase(barrier_, 0);
  }

 private:
  u32 barrier_;
  u64* next_ = reinterpret_cast<u64*>(DynamicShared());
};

}  // namespace sednn::gpu::device
