// How the precompiled kernels reach an `Array`, whose type they learn only when
// they run.
#pragma once

#include "cuda/device/vectors.cuh"
#include "cuda/kernels/array.h"

namespace sednn::gpu::device {

static_assert(kWidest<char> == kVectorBytes);

// Gives `choose.operator()<T>()` for a float of 16 or 32 bits.
template <class Choose>
auto WithFloat(Element element, Choose choose) {
  if (element == Element::kF16) return choose.template operator()<f16>();
  if (element == Element::kBF16) return choose.template operator()<bf16>();
  return choose.template operator()<float>();
}

template <class T>
DEVICE T* DataOf(const Array& array) {
  return static_cast<T*>(array.data);
}

// One element of a float of 16 or 32 bits.
DEVICE float GetFloat(const Array& from, int64_t i = 0) {
  if (from.data == nullptr) return from.fill;
  if (from.element == Element::kF32) return DataOf<float>(from)[i];
  return from.element == Element::kF16 ? Get(DataOf<f16>(from), i)
                                       : Get(DataOf<bf16>(from), i);
}

DEVICE void PutFloat(const Array& to, int64_t i, float x) {
  if (to.data == nullptr) return;
  if (to.element == Element::kF32) DataOf<float>(to)[i] = x;
  if (to.element == Element::kF16) Put(DataOf<f16>(to), i, x);
  if (to.element == Element::kBF16) Put(DataOf<bf16>(to), i, x);
}

DEVICE int64_t GetInteger(const Array& from, int64_t i) {
  return from.element == Element::kI32 ? DataOf<int32_t>(from)[i]
                                       : DataOf<int64_t>(from)[i];
}

// How many of `Lanes` elements from `first` on lie below `end`.
template <int Lanes>
DEVICE int CountBelow(int first, int end) {
  return min(max(end - first, 0), Lanes);
}

}  // namespace sednn::gpu::device
