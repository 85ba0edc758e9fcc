// Whole numbers that follow from a graph's named sizes.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "dnn/graph/value.h"

namespace sednn {

// By name.
using SizeValues = std::map<std::string, int64_t, std::less<>>;

// A number, a named size, a value's size along an axis, or arithmetic on those.
// Immutable and cheap to copy.
class Size {
 public:
  // The most parts that one may have, and how deeply they may nest.
  static constexpr int kMaxParts = 1000;
  static constexpr int kMaxDepth = 48;

  enum class Kind : uint8_t { kNumber, kNamed, kDim, kCall, kTooLong };

  Size() = default;
  Size(std::integral auto number)  // Implicit.
      : number_(static_cast<int64_t>(number)) {}
  static Size Named(std::string name);
  static Size Dim(ValueId value, int axis);
  // `function` is add, sub, mul, div, mod, min, max, or a comparison from
  // cmp_eq to cmp_ge, which gives 0 or 1. div and mod round down, as in Python.
  static absl::StatusOr<Size> Call(std::string_view function, Size a, Size b);

  Kind kind() const;
  // Set for `kNumber`.
  std::optional<int64_t> number() const;
  // Of a named size, or of a call's function.
  std::string_view name() const;
  // Of `kDim`.
  ValueId value() const;
  int axis() const;
  // Of a call.
  const Size& left() const;
  const Size& right() const;

  // `type_of` gives null for a value that does not exist.
  absl::StatusOr<int64_t> Evaluate(
      const SizeValues& named,
      absl::FunctionRef<const TensorType*(ValueId)> type_of) const;

  // As the text form writes it.
  std::string ToString(absl::FunctionRef<std::string(ValueId)> name_of) const;

 private:
  struct Part;

  explicit Size(Part part);

  int64_t number_ = 0;
  std::shared_ptr<const Part> part_;  // Null for a number.
};

Size operator+(Size a, Size b);
Size operator-(Size a, Size b);
Size operator*(Size a, Size b);
Size operator/(Size a, Size b);
Size operator%(Size a, Size b);

// Dims, strides or an attribute.
using Sizes = std::vector<Size>;

// Unset unless all are numbers.
std::optional<Dims> AsNumbers(const Sizes& sizes);

// As "[batch,3]".
std::string ToString(const Sizes& sizes,
                     absl::FunctionRef<std::string(ValueId)> name_of);

}  // namespace sednn
