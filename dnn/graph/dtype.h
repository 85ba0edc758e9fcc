#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace sednn {

// The type of an element. A bool is a byte that holds 0 or 1.
enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kI64,
  kI32,
  kI8,
  kU8,
  kBool,
};
using enum DType;

std::string_view NameOf(DType dtype);

// Ignores letter case.
absl::StatusOr<DType> ParseDType(std::string_view name);

int ByteWidth(DType dtype);
bool IsFloat(DType dtype);
bool IsInteger(DType dtype);

// What arithmetic on `dtype` is done in: f32, f64 or i64.
DType AccumulatorType(DType dtype);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(NameOf(dtype));
}

}  // namespace sednn
