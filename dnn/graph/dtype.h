#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sednn {

// The type of an element. A bool is a byte that holds 0 or 1, and a b1 is a
// bit. Elements of fewer than 8 bits share bytes, the first in the lowest bits.
enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kI64,
  kI32,
  kI8,
  kU8,
  kBool,
  kF8E4M3,
  kF8E5M2,
  kF8E8M0,
  kF4E2M1,
  kI4,
  kB1,
};
using enum DType;

std::vector<DType> AllDTypes();

std::string_view NameOf(DType dtype);

// Ignores letter case.
absl::StatusOr<DType> ParseDType(std::string_view name);

int BitWidth(DType dtype);
// Rounded up to whole bytes.
int64_t BytesOf(DType dtype, int64_t elements);
inline int ByteWidth(DType dtype) {
  return static_cast<int>(BytesOf(dtype, 1));
}
inline bool IsPacked(DType dtype) { return BitWidth(dtype) < 8; }

bool IsFloat(DType dtype);
bool IsInteger(DType dtype);
inline bool IsBoolean(DType dtype) { return dtype == kBool || dtype == kB1; }
// A float of 8 bits or fewer. These are stored and multiplied, and converted
// for all other arithmetic.
inline bool IsMinifloat(DType dtype) {
  return IsFloat(dtype) && BitWidth(dtype) <= 8;
}

struct FloatFormat {
  int mantissa_bits;  // Without the leading one.
  int min_exponent;   // Of a normal number.
  double largest;     // Finite.
};
const FloatFormat& FormatOf(DType dtype);

// What arithmetic on `dtype` is done in: f32, f64 or i64.
DType AccumulatorType(DType dtype);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(NameOf(dtype));
}

}  // namespace sednn
