#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "dnn/ops/vector_math.h"
#include "support/vectorized.h"

namespace sednn {

// An expression in up to three operands `a`, `b` and `c` and three parameters
// `p`, `q` and `r`, all of type `T`. It is written once, and serves the host as
// a function and CUDA C++ as text.
class Formula {
 public:
  using Parameters = std::array<double, 3>;
  template <typename T>
  using RowFunction = void (*)(const T* a, const T* b, const T* c, T* result,
                               int64_t count, const Parameters&);

  constexpr Formula() = default;

  // `Lambda` computes `text` for each of the types `T`.
  template <typename... T, typename Lambda>
  static constexpr Formula Of(std::string_view text, Lambda) {
    Formula formula;
    formula.text_ = text;
    ((std::get<RowFunction<T>>(formula.rows_) = &Row<T, Lambda>), ...);
    return formula;
  }

  bool defined() const { return !text_.empty(); }
  std::string_view text() const { return text_; }
  bool IsIdentity() const { return text_ == "(a)"; }

  // `result` may be one of the operands. None may be null.
  template <typename T>
  void operator()(const T* a, const T* b, const T* c, T* result, int64_t count,
                  const Parameters& parameters = {}) const {
    std::get<RowFunction<T>>(rows_)(a, b, c, result, count, parameters);
  }

  template <typename T>
  T operator()(T a, T b = 0, T c = 0, const Parameters& parameters = {}) const {
    (*this)(&a, &b, &c, &a, 1, parameters);
    return a;
  }

 private:
  template <typename T, typename Lambda>
  static void Row(const T* a, const T* b, const T* c, T* result, int64_t count,
                  const Parameters& parameters) {
    std::array<T, 3> p = {};  // Integer formulas have none.
    if constexpr (std::is_floating_point_v<T>)
      std::ranges::copy(parameters, p.begin());
    const auto loop = [=] {
      for (int64_t i = 0; i < count; ++i) {
        result[i] = Lambda()(a[i], b[i], c[i], p[0], p[1], p[2]);
      }
    };
    if (count < 8) return loop();
    Vectorized(loop);
  }

  std::string_view text_;
  std::tuple<RowFunction<float>, RowFunction<double>, RowFunction<int64_t>>
      rows_;
};

// For x >= 1. This and the next three have forms without branches in the GPU's
// prelude, which let a kernel start all its loads at once.
template <typename T>
T Inverse(T x) {
  return 1 / x;
}
template <typename T>
T Sigmoid(T x) {
  return 1 / (1 + vector_math::exp(-x));
}
template <typename T>
T NormalCdf(T x) {
  return (1 + vector_math::erf(x * T(0.7071067811865476))) / 2;
}
template <typename T>
T NormalPdf(T x) {
  return vector_math::exp(-x * x / 2) * T(0.3989422804014327);
}

// The counter is `position` and then `offset`, each with its low half first.
template <int Rounds>
std::array<uint32_t, 4> Philox(uint64_t key, uint64_t offset,
                               uint64_t position) {
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  std::array x = {low(position), low(position >> 32), low(offset),
                  low(offset >> 32)};
  for (uint32_t round = 0; round < Rounds; ++round) {
    const uint64_t m = uint64_t{0xD2511F53} * x[0];
    const uint64_t n = uint64_t{0xCD9E8D57} * x[2];
    x = {low(n >> 32) ^ x[1] ^ (low(key) + round * 0x9E3779B9), low(n),
         low(m >> 32) ^ x[3] ^ (low(key >> 32) + round * 0xBB67AE85), low(m)};
  }
  return x;
}

// Besides `T`, a formula may use those, the C math functions and `U`, an
// unsigned 64-bit integer for arithmetic that wraps.
#define SEDNN_FORMULA(expression, ...)                                    \
  Formula::Of<__VA_ARGS__>(#expression,                                   \
                           []<typename T>(T a, T b, T c, T p, T q, T r) { \
                             using namespace std;                         \
                             using vector_math::erf;                      \
                             using vector_math::exp;                      \
                             using vector_math::expm1;                    \
                             using vector_math::log;                      \
                             using vector_math::log1p;                    \
                             using vector_math::tanh;                     \
                             using U [[maybe_unused]] = uint64_t;         \
                             return T(expression);                        \
                           })
#define SEDNN_REAL(...) SEDNN_FORMULA((__VA_ARGS__), float, double)
#define SEDNN_INTEGER(...) SEDNN_FORMULA((__VA_ARGS__), int64_t)

}  // namespace sednn
