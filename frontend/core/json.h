// Reading JSON that may hold anything, without exceptions.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "dnn/graph/tensor_type.h"

namespace sednn::frontend {

using Json = nlohmann::ordered_json;

// Takes only an object. Infinity and NaN may stand bare, as Python writes them.
absl::StatusOr<Json> ParseObject(std::string_view text);
std::string Dump(const Json& json, int indent = -1);

// Null if there is no such member.
const Json& Member(const Json& object, std::string_view name);

// Each is empty, or false, for a value of another type.
bool IsTrue(const Json& json);
std::string TextOf(const Json& json);
std::optional<int64_t> IntegerOf(const Json& json);
std::optional<double> RealOf(const Json& json);
std::optional<Dims> DimsOf(const Json& json);

// JSON has no infinity or NaN, so those become strings, which `RealOf` reads.
Json FromReal(double real);
inline Json FromInteger(std::optional<int64_t> integer) {
  return integer ? Json(*integer) : Json();
}

}  // namespace sednn::frontend
