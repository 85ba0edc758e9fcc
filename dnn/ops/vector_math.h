// C's functions in forms for floats that have no call or branch, so that their
// loops vectorize. Each is within 3 units in the last place.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace sednn::vector_math {

// The coefficients start with the constant one.
template <typename... Rest>
float Polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * Polynomial(x, rest...);
  }
}

inline float exp(float x) {
  constexpr float kUnderflows = -104, kOverflows = 89;
  constexpr float kRounder = 0x1.8p23f;  // A sum's last bits are an integer.
  // Some CPUs are slow to underflow.
  const float bounded = x < kUnderflows ? 0 : x > kOverflows ? kOverflows : x;
  // e^x = 2^n e^rest. The product with the first part of log 2 is exact.
  const float rounded = bounded * 1.442695f + kRounder;
  const float n = rounded - kRounder;
  const float rest = bounded - n * 0x1.63p-1f + n * 2.1219444e-4f;
  const float series = Polynomial(rest, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24,
                                  1.f / 120, 1.f / 720, 1.f / 5040);
  // 2^n may not be a normal float, but its two halves are.
  const uint32_t exponents = std::bit_cast<uint32_t>(rounded) -
                             std::bit_cast<uint32_t>(kRounder) + 2 * 127;
  const float result = series * std::bit_cast<float>(exponents / 2 << 23) *
                       std::bit_cast<float>((exponents + 1) / 2 << 23);
  return x < kUnderflows ? 0 : result;
}

// The polynomials here and in `tanh` interpolate at Chebyshev's nodes.
inline float erf(float x) {
  const float near = x * Polynomial(x * x, 1.1283791f, -0.37612626f,
                                    0.11283594f, -0.026854211f, 0.0051890872f,
                                    -0.00080168643f, 7.875875e-05f);
  const float tail =
      exp(-x * x) * Polynomial(1 / (1 + std::fabs(x)), -0.00041191457f,
                               0.5734608f, 0.47695017f, 0.7208219f, -1.5059489f,
                               0.92416793f, -0.18135148f);
  return std::fabs(x) < 1 ? near : std::copysign(1 - tail, x);
}

inline float tanh(float x) {
  const float near =
      x * Polynomial(x * x, 1.f, -0.3333326f, 0.13331127f, -0.053721145f,
                     0.020591585f, -0.0056609847f);
  const float far = 1 - 2 / (exp(2 * std::fabs(x)) + 1);
  return std::fabs(x) < 0.62f ? near : std::copysign(far, x);
}

inline double exp(double x) { return std::exp(x); }
inline double erf(double x) { return std::erf(x); }
inline double tanh(double x) { return std::tanh(x); }

}  // namespace sednn::vector_math
