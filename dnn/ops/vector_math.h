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

inline float expm1(float x) {
  const float near =
      x + x * x *
              Polynomial(x, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720,
                         1.f / 5040, 1.f / 40320, 1.f / 362880, 1.f / 3628800);
  return std::copysign(std::fabs(x) < 0.9f ? near : exp(x) - 1, x);
}

inline float log(float x) {
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const bool is_subnormal = x < 0x1p-126f;
  // x = 2^n (1 + f), where 1 + f lies between the roots of 1/2 and of 2.
  const uint32_t above =
      std::bit_cast<uint32_t>(is_subnormal ? x * 0x1p23f : x) - kRootOfHalf;
  const float n = static_cast<float>(static_cast<int32_t>(above) >> 23) -
                  (is_subnormal ? 23.f : 0.f);
  const float f = std::bit_cast<float>((above & 0x7fffff) + kRootOfHalf) - 1;
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const float s = f / (2 + f);
  const float rest =
      s * s * Polynomial(s * s, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  const float result =
      n * 0x1.63p-1f + (f - (s * (f - rest) + n * 2.1219444e-4f));
  return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? result : x;
}

inline float log1p(float x) {
  const float sum = 1 + x;
  // What the sum's rounding lost, times the slope.
  const float lost = (x - (sum - 1)) / sum;
  const float result = log(sum) + (sum > 0 && sum < INFINITY ? lost : 0);
  return sum == 1 ? x : result;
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
inline double expm1(double x) { return std::expm1(x); }
inline double log(double x) { return std::log(x); }
inline double log1p(double x) { return std::log1p(x); }
inline double erf(double x) { return std::erf(x); }
inline double tanh(double x) { return std::tanh(x); }

}  // namespace sednn::vector_math
