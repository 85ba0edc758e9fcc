#pragma once

#include "dnn/graph/elements.h"
#include "dnn/host/kernels.h"

namespace sednn::host {

inline constexpr int64_t kMaxRow = StridedLoop::kMaxRow;

// The elements of an input that were read last. A constant or an operand that
// broadcasts often gives the next visit the same.
struct Kept {
  void* values;
  DType dtype = kF32;
  RowBlock block;
};

// Where a value's current elements are.
struct Row {
  // Null unless they are one aligned array. T is as wide as an element.
  template <typename T>
  T* Contiguous() const {
    const bool aligned = reinterpret_cast<uintptr_t>(data) % alignof(T) == 0;
    return aligned && block.stride == 1 && block.IsOneRow()
               ? static_cast<T*>(data) + block.offset
               : nullptr;
  }

  // Null unless they already are an array of T.
  template <typename T>
  T* InPlace() const {
    return dtype == kDTypeOf<T> ? Contiguous<T>() : nullptr;
  }

  // The result is in place, in `copy` or in `kept`.
  template <typename T>
  const T* Read(int64_t count, T* copy) const {
    if (const T* values = InPlace<T>()) return values;
    if (kept != nullptr) {
      copy = static_cast<T*>(kept->values);
      if (kept->dtype == kDTypeOf<T> && kept->block == block) return copy;
      kept->dtype = kDTypeOf<T>;
      kept->block = block;
    }
    ReadBlock(dtype, data, With(count), copy);
    return copy;
  }

  template <typename T>
  void Write(int64_t count, const T* values) const {
    WriteBlock(dtype, data, With(count), values);
  }

  RowBlock With(int64_t count) const {
    return block.count > 0 ? block : RowBlock{.count = count};
  }

  DType dtype = kF32;
  void* data = nullptr;
  RowBlock block;  // Empty for a value that only the loop has.
  Kept* kept = nullptr;
};

}  // namespace sednn::host
