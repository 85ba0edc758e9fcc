#include "dnn/ops/checks.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace sednn {

absl::Status CheckFloat(std::string_view name, const TensorType& type) {
  if (IsFloat(type.dtype) && !IsMinifloat(type.dtype)) return absl::OkStatus();
  return Invalid("%s must be a float tensor of 16 bits or more, got %v", name,
                 type);
}

absl::Status CheckInteger(std::string_view name, const TensorType& type) {
  if (IsInteger(type.dtype)) return absl::OkStatus();
  return Invalid("%s must be integers, got %v", name, type);
}

absl::Status CheckNumbers(std::string_view name, const TensorType& type) {
  if (BitWidth(type.dtype) >= (IsInteger(type.dtype) ? 8 : 16))
    return absl::OkStatus();
  return Invalid(
      "%s must be floats of 16 bits or more, or integers of 8 or more, got %v",
      name, type);
}

absl::Status CheckDims(std::string_view name, const TensorType& type,
                       const Dims& dims) {
  if (type.dims == dims) return absl::OkStatus();
  return Invalid("%s must have dims %s, got %v", name, ToString(dims), type);
}

absl::Status CheckSameDType(const TensorType& a, const TensorType& b) {
  if (a.dtype == b.dtype) return absl::OkStatus();
  return Invalid(
      "operands must have one element type, got %v and %v; use convert", a, b);
}

absl::Status NormalizeAxis(int64_t& axis, const TensorType& type) {
  if (axis < -type.rank() || axis >= type.rank()) {
    return Invalid("%v has no axis %d", type, axis);
  }
  if (axis < 0) axis += type.rank();
  return absl::OkStatus();
}

absl::StatusOr<Dims> BroadcastDims(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return BroadcastDims(b, a);
  Dims result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = result[a.size() - b.size() + i];
    if (size == 1) size = b[i];
    if (b[i] != 1 && b[i] != size) {
      return Invalid(
          "dims %s and %s do not broadcast: from the right, sizes must be "
          "equal or 1, but %d meets %d",
          ToString(a), ToString(b), size, b[i]);
    }
  }
  return result;
}

absl::Status ExpandList(std::string_view name, Dims& list, int count,
                        int64_t fill, int64_t least) {
  if (list.size() <= 1) list = Dims(count, list.empty() ? fill : list[0]);
  if (std::ssize(list) != count) {
    return Invalid("%s must have 1 or %d entries, got %s", name, count,
                   ToString(list));
  }
  for (const int64_t entry : list) {
    if (entry < least || entry > kMaxElements) {
      return Invalid("%s must be at least %d and at most 2^48, got %s", name,
                     least, ToString(list));
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveProductType(const TensorType& a, const TensorType& b,
                                std::optional<DType>& result) {
  std::vector<DType> allowed = {kF32, kF16, kBF16};  // The default first.
  if (!IsFp8(a.dtype) || !IsFp8(b.dtype)) {
    RETURN_IF_ERROR(CheckSameDType(a, b));
    if (a.dtype != kI8 && !CheckFloat("", a).ok()) {
      return Invalid(
          "multiplies f64, f32, f16, bf16, f8e4m3, f8e5m2 or i8, got %v; use "
          "convert",
          a);
    }
    allowed = {a.dtype == kI8 ? kI32 : a.dtype};
    if (BitWidth(a.dtype) == 16) allowed.push_back(kF32);
  }
  result = result.value_or(allowed[0]);
  if (std::ranges::count(allowed, *result) > 0) return absl::OkStatus();
  return Invalid("for %v, type must be %s, got %v; use convert", a,
                 absl::StrJoin(allowed, " or "), *result);
}

std::optional<Range> WeightRange(DType dtype, int64_t terms) {
  if (!IsFloat(dtype)) return std::nullopt;
  const double bound =
      std::sqrt(3 / static_cast<double>(std::max<int64_t>(terms, 1)));
  return Range{-bound, bound};
}

}  // namespace sednn
