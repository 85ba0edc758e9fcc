#include "frontend/core/json.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/status.h"

namespace sednn::frontend {
namespace {

constexpr std::pair<std::string_view, double> kNonFinite[] = {
    {"Infinity", INFINITY}, {"-Infinity", -INFINITY}, {"NaN", NAN}};
// Copying and writing a value recurse.
constexpr int kMostJsonDepth = 32;

absl::StatusOr<std::string> QuoteNonFinite(std::string_view text) {
  std::string quoted;
  bool in_string = false;
  int depth = 0;
  while (!text.empty()) {
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    const auto* word = std::ranges::find_if(kNonFinite, [&](const auto& known) {
      return !in_string && text.starts_with(known.first);
    });
    if (word != std::end(kNonFinite)) {
      length = word->first.size();
      absl::StrAppend(&quoted, "\"", word->first, "\"");
    } else {
      quoted += text.substr(0, length);
    }
    if (text[0] == '"') in_string = !in_string;
    if (!in_string && (text[0] == '[' || text[0] == '{')) ++depth;
    if (!in_string && (text[0] == ']' || text[0] == '}')) --depth;
    if (depth > kMostJsonDepth) return Invalid("it is nested too deeply");
    text.remove_prefix(std::min(length, text.size()));
  }
  return quoted;
}

}  // namespace

absl::StatusOr<Json> ParseObject(std::string_view text) {
  ASSIGN_OR_RETURN(const std::string quoted, QuoteNonFinite(text));
  Json json = Json::parse(quoted, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Invalid("it is no JSON object");
  return json;
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace);
}

const Json& Member(const Json& object, std::string_view name) {
  static const auto* const null = new Json;
  const auto found = object.find(name);
  return found == object.end() ? *null : *found;
}

bool IsTrue(const Json& json) { return json.is_boolean() && json.get<bool>(); }

std::string TextOf(const Json& json) {
  return json.is_string() ? json.get<std::string>() : "";
}

std::optional<int64_t> IntegerOf(const Json& json) {
  if (!json.is_number_integer()) return std::nullopt;
  return json.get<int64_t>();
}

std::optional<double> RealOf(const Json& json) {
  if (json.is_number()) return json.get<double>();
  for (const auto& [word, real] : kNonFinite) {
    if (TextOf(json) == word) return real;
  }
  return std::nullopt;
}

std::optional<Dims> DimsOf(const Json& json) {
  if (!json.is_array()) return std::nullopt;
  Dims dims;
  for (const Json& item : json) {
    if (!item.is_number_integer()) return std::nullopt;
    dims.push_back(item.get<int64_t>());
  }
  return dims;
}

Json FromReal(double real) {
  if (std::isfinite(real)) return real;
  return kNonFinite[std::isnan(real) ? 2 : real < 0].first;
}

}  // namespace sednn::frontend
