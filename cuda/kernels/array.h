// What the precompiled kernels and the code that launches them agree on.
#pragma once

#include <cstdint>

namespace sednn::gpu {

enum class Element : uint8_t {
  kF32,
  kF16,
  kBF16,
  kF8E4M3,
  kF8E5M2,
  kF64,
  kI32,
  kI64,
  kB1,
  kBool
};

// An operand. Without data, it reads as `fill` everywhere and drops what is
// written.
struct Array {
  void* data = nullptr;
  float fill = 0;
  Element element = Element::kF32;
};

// A thread moves this much at a time.
inline constexpr int kVectorBytes = 16;
// And it waits for memory once for this many terms of a sum.
inline constexpr int kTermsAtOnce = 8;

}  // namespace sednn::gpu
