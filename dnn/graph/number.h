#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "dnn/graph/dtype.h"

namespace sednn {

// One element of any type: a double, or an integer that keeps all its 64 bits.
class Number {
 public:
  Number() = default;
  // These two are implicit.
  Number(double real) : real_(real) {}
  template <std::integral T>
  Number(T integer) : real_(static_cast<double>(integer)) {
    const bool fits = std::is_signed_v<T> || static_cast<int64_t>(integer) >= 0;
    if (fits && (real_ <= -kExactBelow || real_ >= kExactBelow))
      long_ = static_cast<int64_t>(integer);
  }

  // From here on, a double may be the rounding of another integer.
  static constexpr double kExactBelow = 0x1p53;

  // The nearest double.
  double real() const { return real_; }
  // The nearest integer.
  int64_t integer() const;
  // Set only for an integer that is too long for a double to stand for it.
  std::optional<int64_t> long_integer() const {
    return long_ == 0 ? std::nullopt : std::optional(long_);
  }

  // Writes it as one element of `dtype`, rounded as elements.h says.
  void Store(DType dtype, void* element) const;
  // What it becomes when stored as `dtype`.
  Number RoundedTo(DType dtype) const;

  bool operator==(const Number&) const = default;

 private:
  double real_ = 0;
  int64_t long_ = 0;
};

}  // namespace sednn
