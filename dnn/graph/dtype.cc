#include "dnn/graph/dtype.h"

#include "absl/strings/match.h"
#include "support/status.h"

namespace sednn {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
  DType accumulator;
};

// In the order of DType.
constexpr Traits kTraits[] = {
    {"f64", 8, kF64},  {"f32", 4, kF32}, {"f16", 2, kF32},
    {"bf16", 2, kF32}, {"i64", 8, kI64}, {"i32", 4, kI64},
    {"i8", 1, kI64},   {"u8", 1, kI64},  {"bool", 1, kI64},
};

const Traits& TraitsOf(DType dtype) { return kTraits[static_cast<int>(dtype)]; }

}  // namespace

std::string_view NameOf(DType dtype) { return TraitsOf(dtype).name; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  std::string known;
  for (const Traits& traits : kTraits) {
    if (absl::EqualsIgnoreCase(name, traits.name)) {
      return static_cast<DType>(&traits - kTraits);
    }
    absl::StrAppend(&known, " ", traits.name);
  }
  return Invalid("unknown type \"%s\"; the types are%s", name, known);
}

int ByteWidth(DType dtype) { return TraitsOf(dtype).bytes; }
bool IsFloat(DType dtype) { return AccumulatorType(dtype) != kI64; }
bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype != kBool; }
DType AccumulatorType(DType dtype) { return TraitsOf(dtype).accumulator; }

}  // namespace sednn
