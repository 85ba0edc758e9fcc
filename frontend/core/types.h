// The public enumerations: their names, and sednn's types for them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "cudnn_frontend/tensor.h"
#include "dnn/graph/tensor_type.h"

namespace sednn::frontend {

namespace fe = ::cudnn_frontend;

using DataType = fe::DataType_t;
using Spec = fe::graph::Tensor_attributes;

std::vector<std::string_view> SplitEnumerators(std::string_view list);

// By number. They are not null-terminated.
template <typename Enum>
const std::vector<std::string_view>& EnumNames() {
  static const auto* const names =
      new std::vector(SplitEnumerators(EnumeratorsOf(Enum())));
  return *names;
}

template <typename Enum>
std::string_view EnumName(Enum value) {
  const auto number = static_cast<size_t>(value);
  return number < EnumNames<Enum>().size() ? EnumNames<Enum>()[number] : "?";
}

template <typename Enum>
std::optional<Enum> ParseEnum(std::string_view name) {
  const auto found = std::ranges::find(EnumNames<Enum>(), name);
  if (found == EnumNames<Enum>().end()) return std::nullopt;
  return static_cast<Enum>(found - EnumNames<Enum>().begin());
}

// Declines a type that sednn has no tensors of.
absl::StatusOr<DType> ToDType(DataType type);
DataType ToDataType(DType dtype);

inline bool IsHalf(DType dtype) { return dtype == kF16 || dtype == kBF16; }
inline bool IsFp8(DType dtype) { return dtype == kF8E4M3 || dtype == kF8E5M2; }
inline bool IsComplex(DataType type) {
  return type == DataType::COMPLEX_FP32 || type == DataType::COMPLEX_FP64;
}
// Whether sednn computes in it.
inline bool IsWorkingFloat(DType dtype) {
  return IsHalf(dtype) || dtype == kF32 || dtype == kF64;
}

// The narrowest such float that loses nothing of these, but of wide integers.
DType CommonFloat(const std::vector<DType>& dtypes);

}  // namespace sednn::frontend
