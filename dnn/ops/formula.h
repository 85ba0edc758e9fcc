#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>

namespace sednn {

// An expression in up to three numbers `a`, `b` and `c` of type `T`. It is
// written once, and serves the host as a function and CUDA C++ as text.
class Formula {
 public:
  template <typename T>
  using RowFunction = void (*)(const T* a, const T* b, const T* c, T* result,
                               int64_t count);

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

  // `result` may be one of the operands. None may be null.
  template <typename T>
  void operator()(const T* a, const T* b, const T* c, T* result,
                  int64_t count) const {
    std::get<RowFunction<T>>(rows_)(a, b, c, result, count);
  }

  template <typename T>
  T operator()(T a, T b = 0, T c = 0) const {
    (*this)(&a, &b, &c, &a, 1);
    return a;
  }

 private:
  template <typename T, typename Lambda>
  static void Row(const T* a, const T* b, const T* c, T* result,
                  int64_t count) {
    for (int64_t i = 0; i < count; ++i) result[i] = Lambda()(a[i], b[i], c[i]);
  }

  std::string_view text_;
  std::tuple<RowFunction<float>, RowFunction<double>, RowFunction<int64_t>>
      rows_;
};

// Besides `T`, a formula may use the C math functions and `U`, an unsigned
// 64-bit integer for arithmetic that wraps.
#define SEDNN_FORMULA(expression, ...)                                  \
  Formula::Of<__VA_ARGS__>(#expression, []<typename T>(T a, T b, T c) { \
    using namespace std;                                                \
    using U [[maybe_unused]] = uint64_t;                                \
    return T(expression);                                               \
  })
#define SEDNN_REAL(...) SEDNN_FORMULA((__VA_ARGS__), float, double)
#define SEDNN_INTEGER(...) SEDNN_FORMULA((__VA_ARGS__), int64_t)

}  // namespace sednn
