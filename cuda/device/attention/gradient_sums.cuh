// The gradients of tensors that are read for each score, such as a table of
// relative positions. They are added up by atomic additions. The problem's
// Partials(sample, head, query, key, product) has an entry for each read.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device::attention {

template <class T>
struct Partial {
  T* sum;    // Null outside the tensor.
  T factor;  // The score's derivative by what was read.
};

template <class T, int N>
struct PartialList {
  Partial<T> reads[N];
};

// Neighbouring scores often read one element, so a thread keeps each sum until
// its address changes.
template <class T, int N>
class RunningSums {
 public:
  // A score that does not count may have any partials.
  DEVICE void Add(const PartialList<T, N>& list, T ds, bool counts) {
    UNROLL
    for (int n = 0; n < N; ++n) {
      T* const at = counts ? list.reads[n].sum : at_[n];
      if (at != at_[n]) Flush(n);
      at_[n] = at;
      if (counts) sums_[n] += ds * list.reads[n].factor;
    }
  }

  DEVICE void Flush() {
    UNROLL
    for (int n = 0; n < N; ++n) Flush(n), at_[n] = nullptr;
  }

 private:
  DEVICE void Flush(int n) {
    if (at_[n] != nullptr) atomicAdd(at_[n], sums_[n]);
    sums_[n] = 0;
  }

  T* at_[N] = {};
  T sums_[N] = {};
};

template <class T>
class RunningSums<T, 0> {};

}  // namespace sednn::gpu::device::attention
