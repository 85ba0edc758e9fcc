#include "dnn/graph/dtype.h"

#include <cfloat>

#include "absl/strings/match.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

struct Traits {
  std::string_view name;
  int bits;
  DType accumulator;
  FloatFormat format;
};

// In the order of DType.
constexpr Traits kTraits[] = {
    {"f64", 64, kF64, {52, -1022, DBL_MAX}},
    {"f32", 32, kF32, {23, -126, FLT_MAX}},
    {"f16", 16, kF32, {10, -14, 65504}},
    {"bf16", 16, kF32, {7, -126, 0x1.FEp127}},
    {"i64", 64, kI64},
    {"i32", 32, kI64},
    {"i8", 8, kI64},
    {"u8", 8, kI64},
    {"bool", 8, kI64},
    {"f8e4m3", 8, kF32, {3, -6, 448}},
    {"f8e5m2", 8, kF32, {2, -14, 57344}},
    {"f8e8m0", 8, kF32, {0, -127, 0x1p127}},
    {"f4e2m1", 4, kF32, {1, 0, 6}},
    {"i4", 4, kI64},
    {"b1", 1, kI64},
};

const Traits& TraitsOf(DType dtype) { return kTraits[static_cast<int>(dtype)]; }

}  // namespace

std::vector<DType> AllDTypes() {
  std::vector<DType> all(std::size(kTraits));
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}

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

int BitWidth(DType dtype) { return TraitsOf(dtype).bits; }

int64_t BytesOf(DType dtype, int64_t elements) {
  return CeilDiv(elements * BitWidth(dtype), 8);
}

const FloatFormat& FormatOf(DType dtype) { return TraitsOf(dtype).format; }
bool IsFloat(DType dtype) { return AccumulatorType(dtype) != kI64; }
bool IsInteger(DType dtype) { return !IsFloat(dtype) && !IsBoolean(dtype); }
DType AccumulatorType(DType dtype) { return TraitsOf(dtype).accumulator; }

}  // namespace sednn
