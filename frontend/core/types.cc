#include "frontend/core/types.h"

#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "dnn/compiler/piece/decline.h"

namespace sednn::frontend {
namespace {

constexpr std::pair<DataType, DType> kTypePairs[] = {
    {DataType::DOUBLE, kF64},      {DataType::FLOAT, kF32},
    {DataType::HALF, kF16},        {DataType::BFLOAT16, kBF16},
    {DataType::FP8_E4M3, kF8E4M3}, {DataType::FP8_E5M2, kF8E5M2},
    {DataType::FP8_E8M0, kF8E8M0}, {DataType::FP4_E2M1, kF4E2M1},
    {DataType::INT64, kI64},       {DataType::INT32, kI32},
    {DataType::INT8, kI8},         {DataType::UINT8, kU8},
    {DataType::INT4, kI4},         {DataType::BOOLEAN, kBool},
    {DataType::BOOLEAN, kB1}};

}  // namespace

std::vector<std::string_view> SplitEnumerators(std::string_view list) {
  return absl::StrSplit(list, ", ");
}

absl::StatusOr<DType> ToDType(DataType type) {
  for (const auto& [theirs, ours] : kTypePairs) {
    if (theirs == type) return ours;
  }
  return Decline("sednn has no tensors of %s", EnumName(type));
}

DataType ToDataType(DType dtype) {
  for (const auto& [theirs, ours] : kTypePairs) {
    if (ours == dtype) return theirs;
  }
  return DataType::NOT_SET;
}

DType CommonFloat(const std::vector<DType>& dtypes) {
  std::set<DType> wide;
  for (const DType dtype : dtypes) {
    if (IsWorkingFloat(dtype) || dtype == kI32 || dtype == kI64 ||
        dtype == kF8E8M0) {
      wide.insert(dtype);
    }
  }
  if (wide.contains(kF64)) return kF64;
  return wide.size() == 1 && IsHalf(*wide.begin()) ? *wide.begin() : kF32;
}

}  // namespace sednn::frontend
