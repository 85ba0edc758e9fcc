#include "dnn/graph/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "Eigen/Core"
#include "dnn/graph/small_types.h"
#include "support/vectorized.h"

namespace sednn {
namespace {

// From here on libc's copy, with the widest vectors, is worth its call.
constexpr int64_t kLongRow = 16;

// Any byte is a valid one, unlike for `bool`.
struct Bool {
  uint8_t byte;
};

template <typename Function>
void WithStorage(DType dtype, Function function) {
  switch (dtype) {
    case kF64:
      return function(double{});
    case kF32:
      return function(float{});
    case kF16:
      return function(Eigen::half{});
    case kBF16:
      return function(Eigen::bfloat16{});
    case kI64:
      return function(int64_t{});
    case kI32:
      return function(int32_t{});
    case kI8:
      return function(int8_t{});
    case kU8:
      return function(uint8_t{});
    case kBool:
      return function(Bool{});
    default:
      return;  // See small_types.h.
  }
}

template <typename To, typename From>
To Cast(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return value.byte != 0;
  } else if constexpr (std::is_class_v<From>) {
    return Cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else {
    using Limits = std::numeric_limits<To>;
    using Wide = std::conditional_t<std::is_integral_v<From>, int64_t, double>;
    Wide wide = value;  // NOLINT(bugprone-signed-char-misuse): i8 is a number.
    if constexpr (std::is_floating_point_v<From>) {
      wide = std::isnan(wide) ? 0 : std::nearbyint(wide);
    }
    if (wide <= static_cast<Wide>(Limits::min())) return Limits::min();
    if (wide >= static_cast<Wide>(Limits::max())) return Limits::max();
    return static_cast<To>(wide);
  }
}

template <typename Stored>
Stored Load(const void* data, int64_t at) {
  Stored element;
  std::memcpy(static_cast<void*>(&element),
              static_cast<const char*>(data) + at * sizeof(Stored),
              sizeof(Stored));
  return element;
}

template <typename Stored>
void Store(void* data, int64_t at, Stored element) {
  std::memcpy(static_cast<char*>(data) + at * sizeof(Stored), &element,
              sizeof(Stored));
}

// Gives a stride of 1 its own loop, which vectorizes.
template <typename Function>
void ForEachElement(int64_t stride, int64_t count, Function function) {
  if (stride == 1 && count >= kLongRow) {
    Vectorized([=] {
      for (int64_t i = 0; i < count; ++i) function(i, i);
    });
  } else {
    for (int64_t i = 0; i < count; ++i) function(i, i * stride);
  }
}

// Calls `function` with each element's place in the block, and in its tensor.
template <typename Function>
void ForEachElement(const RowBlock& block, Function function) {
  Vectorized([=] {
    const auto [offset, rows, step, count, stride] = block;
    // A row's last vector may overlap the one before it.
    const auto by_vectors = [&]<int Stride, int Width>() {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t next = 0; next < count; next += Width) {
          const int64_t i = std::min(next, count - Width);
          SEDNN_INDEPENDENT
#pragma GCC unroll 1
          for (int l = 0; l < Width; ++l) {
            function(row * count + i + l,
                     offset + row * step + (i + l) * Stride);
          }
        }
      }
    };
    const auto by_rows = [&]<int Stride>() {
      if (count >= kLongRow)
        return by_vectors.template operator()<Stride, kLongRow>();
      by_vectors.template operator()<Stride, kLongRow / 4>();
    };
    if (stride == 0 && count >= kLongRow / 4) {
      by_rows.template operator()<0>();
    } else if (stride == 1 && count >= kLongRow / 4) {
      by_rows.template operator()<1>();
    } else if (count < kLongRow / 2) {
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t row = 0; row < rows; ++row)
          function(row * count + i, offset + row * step + i * stride);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < count; ++i)
          function(row * count + i, offset + row * step + i * stride);
      }
    }
  });
}

// Of a row of b1 that starts at a byte, the elements that fill whole ones.
int64_t BitsInWholeBytes(DType dtype, int64_t offset, int64_t stride,
                         int64_t count) {
  return dtype == kB1 && stride == 1 && offset % 8 == 0 ? count - count % 8 : 0;
}

template <typename T>
void UnpackBits(const uint8_t* bytes, int64_t count, T* __restrict values) {
  for (int64_t i = 0; i < count / 8; ++i) {
    for (int bit = 0; bit < 8; ++bit)
      values[8 * i + bit] = (bytes[i] & 1 << bit) != 0;
  }
}

template <typename T>
void PackBits(const T* values, int64_t count, uint8_t* __restrict bytes) {
  for (int64_t i = 0; i < count / 8; ++i) {
    unsigned byte = 0;
    for (int bit = 0; bit < 8; ++bit)
      byte |= unsigned{values[8 * i + bit] != 0} << bit;
    bytes[i] = byte;
  }
}

// For a block whose columns are contiguous, in squares of four.
void ReadTransposed(const void* data, const RowBlock& block, float* values) {
  constexpr int kSide = 4;
  const int64_t rows = block.rows, count = block.count;
  const auto address = [&](int64_t row, int64_t column) {
    return static_cast<const char*>(data) +
           sizeof(float) * (block.offset + row + column * block.stride);
  };
  // The last square of an axis may overlap the one before it.
  for (int64_t i = 0; i < count; i += kSide) {
    const int64_t column = std::min(i, count - kSide);
    // Each column is a cache line of its own, in an order that the CPU cannot
    // guess. The next blocks lie below this one or beside it.
    for (int k = 0; k < kSide; ++k) {
      __builtin_prefetch(address(2 * rows, column + k));
      __builtin_prefetch(address(0, count + column + k));
    }
    for (int64_t j = 0; j < rows; j += kSide) {
      const int64_t row = std::min(j, rows - kSide);
      Eigen::Matrix4f square;
#pragma GCC unroll 4
      for (int k = 0; k < kSide; ++k)
        std::memcpy(&square(0, k), address(row, column + k),
                    sizeof(float) * kSide);
      square.transposeInPlace();
#pragma GCC unroll 4
      for (int k = 0; k < kSide; ++k) {
        std::memcpy(values + (row + k) * count + column, &square(0, k),
                    sizeof(float) * kSide);
      }
    }
  }
}

// Calls `row(offset, count, place in the block)` for each row, or else, where
// that is faster, `element(stored type, place in the block, offset)` for each.
template <typename Row, typename Element>
void VisitBlock(DType dtype, const RowBlock& block, Row row, Element element) {
  if (block.IsOneRow()) {
    row(block.offset, block.size(), 0);
  } else if (IsSmall(dtype)) {
    for (int64_t i = 0; i < block.rows; ++i)
      row(block.offset + i * block.step, block.count, i * block.count);
  } else {
    WithStorage(dtype, [&](auto stored) {
      ForEachElement(block,
                     [=](int64_t i, int64_t at) { element(stored, i, at); });
    });
  }
}

}  // namespace

template <typename T>
void ReadRow(DType dtype, const void* data, int64_t offset, int64_t stride,
             int64_t count, T* values) {
  if (IsSmall(dtype)) {
    const int64_t whole = BitsInWholeBytes(dtype, offset, stride, count);
    const auto* bytes = static_cast<const uint8_t*>(data);
    if (whole > 0)
      Vectorized([=] { UnpackBits(bytes + offset / 8, whole, values); });
    for (int64_t i = whole; i < count; ++i) {
      values[i] =
          Cast<T>(Decode(dtype, ReadCode(dtype, data, offset + i * stride)));
    }
    return;
  }
  WithStorage(dtype, [&]<typename Stored>(Stored) {
    const auto* row = static_cast<const char*>(data) + offset * sizeof(Stored);
    if (std::is_same_v<T, Stored> && stride == 1 && count >= kLongRow) {
      std::memcpy(values, row, count * sizeof(T));
      return;
    }
    const auto read = [=](int64_t at) {
      return Cast<T>(Load<Stored>(row, at));
    };
    if (stride == 0 && count >= kLongRow) {
      return Vectorized(
          [=, value = read(0)] { std::fill_n(values, count, value); });
    }
    ForEachElement(stride, count,
                   [=](int64_t i, int64_t at) { values[i] = read(at); });
  });
}

template <typename T>
void WriteRow(DType dtype, void* data, int64_t offset, int64_t stride,
              int64_t count, const T* values) {
  if (IsSmall(dtype)) {
    const int64_t whole = BitsInWholeBytes(dtype, offset, stride, count);
    auto* bytes = static_cast<uint8_t*>(data);
    if (whole > 0)
      Vectorized([=] { PackBits(values, whole, bytes + offset / 8); });
    for (int64_t i = whole; i < count; ++i) {
      WriteCode(dtype, data, offset + i * stride,
                Encode(dtype, Cast<double>(values[i])));
    }
    return;
  }
  WithStorage(dtype, [&]<typename Stored>(Stored) {
    auto* row = static_cast<char*>(data) + offset * sizeof(Stored);
    if (std::is_same_v<T, Stored> && stride == 1 && count >= kLongRow) {
      std::memcpy(row, values, count * sizeof(T));
      return;
    }
    ForEachElement(stride, count, [=](int64_t i, int64_t at) {
      Store(row, at, Cast<Stored>(values[i]));
    });
  });
}

template <typename T>
void ReadBlock(DType dtype, const void* data, const RowBlock& block,
               T* values) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == kF32 && block.step == 1 && block.stride > 1 &&
        std::min(block.rows, block.count) >= 4)
      return ReadTransposed(data, block, values);
  }
  VisitBlock(
      dtype, block,
      [&](int64_t offset, int64_t count, int64_t first) {
        ReadRow(dtype, data, offset, block.stride, count, values + first);
      },
      [=]<typename Stored>(Stored, int64_t i, int64_t at) {
        values[i] = Cast<T>(Load<Stored>(data, at));
      });
}

template <typename T>
void WriteBlock(DType dtype, void* data, const RowBlock& block,
                const T* values) {
  VisitBlock(
      dtype, block,
      [&](int64_t offset, int64_t count, int64_t first) {
        WriteRow(dtype, data, offset, block.stride, count, values + first);
      },
      [=]<typename Stored>(Stored, int64_t i, int64_t at) {
        Store(data, at, Cast<Stored>(values[i]));
      });
}

template void ReadBlock(DType, const void*, const RowBlock&, float*);
template void ReadBlock(DType, const void*, const RowBlock&, double*);
template void ReadBlock(DType, const void*, const RowBlock&, int64_t*);
template void WriteBlock(DType, void*, const RowBlock&, const float*);
template void WriteBlock(DType, void*, const RowBlock&, const double*);
template void WriteBlock(DType, void*, const RowBlock&, const int64_t*);
template void ReadRow(DType, const void*, int64_t, int64_t, int64_t, float*);
template void ReadRow(DType, const void*, int64_t, int64_t, int64_t, double*);
template void ReadRow(DType, const void*, int64_t, int64_t, int64_t, int64_t*);
template void WriteRow(DType, void*, int64_t, int64_t, int64_t, const float*);
template void WriteRow(DType, void*, int64_t, int64_t, int64_t, const double*);
template void WriteRow(DType, void*, int64_t, int64_t, int64_t, const int64_t*);

double RoundTo(DType dtype, double value) {
  int64_t stored = 0;
  WriteRow(dtype, &stored, 0, 1, 1, &value);
  ReadRow(dtype, &stored, 0, 1, 1, &value);
  return value;
}

}  // namespace sednn
