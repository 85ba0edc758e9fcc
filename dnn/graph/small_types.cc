#include "dnn/graph/small_types.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace sednn {
namespace {

constexpr int kE5M2Infinity = 0x7C;

// f8e8m0 is an exponent alone: it has no sign, no zero and no subnormals.
int SignBit(DType dtype) { return 1 << (BitWidth(dtype) - 1); }

}  // namespace

double Decode(DType dtype, int code) {
  if (dtype == kB1) return code;
  if (dtype == kI4) return code < 8 ? code : code - 16;
  const auto [bits, min_exponent, largest] = FormatOf(dtype);
  if (dtype == kF8E8M0) {
    return code == 0xFF ? NAN : std::ldexp(1, code + min_exponent);
  }
  const int magnitude = code & ~SignBit(dtype);
  const int binade = std::max(magnitude >> bits, 1) - 1;
  double value =
      std::ldexp(magnitude - (binade << bits), min_exponent + binade - bits);
  if (value > largest) value = magnitude == kE5M2Infinity ? INFINITY : NAN;
  return code == magnitude ? value : -value;
}

int Encode(DType dtype, double value) {
  if (dtype == kB1) return value != 0;
  if (std::isnan(value)) return IsPacked(dtype) ? 0 : 0xFF;
  if (dtype == kI4) {
    return static_cast<int>(std::nearbyint(std::clamp(value, -8.0, 7.0))) & 0xF;
  }
  const int sign = std::signbit(value) ? SignBit(dtype) : 0;
  if (dtype == kF8E5M2 && std::isinf(value)) return sign | kE5M2Infinity;
  const auto [bits, min_exponent, largest] = FormatOf(dtype);
  // Through f32, as on a GPU.
  const auto magnitude = static_cast<float>(std::min(std::abs(value), largest));
  const int exponent = std::max(std::ilogb(magnitude), min_exponent);
  const int code =
      ((exponent - min_exponent) << bits) +
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, bits - exponent)));
  return dtype == kF8E8M0 ? std::max(code - 1, 0) : sign | code;
}

int ReadCode(DType dtype, const void* data, int64_t position) {
  const int64_t bit = position * BitWidth(dtype);
  return static_cast<const uint8_t*>(data)[bit / 8] >> bit % 8 &
         ((1 << BitWidth(dtype)) - 1);
}

void WriteCode(DType dtype, void* data, int64_t position, int code) {
  const int64_t bit = position * BitWidth(dtype);
  const std::atomic_ref byte(static_cast<uint8_t*>(data)[bit / 8]);
  if (!IsPacked(dtype)) return byte.store(code, std::memory_order_relaxed);
  byte &= ~(((1 << BitWidth(dtype)) - 1) << bit % 8);
  byte |= code << bit % 8;
}

}  // namespace sednn
