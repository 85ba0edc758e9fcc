#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sednn {

struct Token {
  enum Kind : uint8_t { kWord, kQuoted, kNumber, kSymbol, kEndOfLine };

  Kind kind;
  std::string text;  // Without the quotes and escapes of a quoted name.
  int line;
};

// Splits the text form into tokens. Every statement, the last included, ends
// with one kEndOfLine; line breaks inside brackets do not count.
absl::StatusOr<std::vector<Token>> Tokenize(std::string_view text);

// `name` as it must be written to be read back.
std::string QuoteIfNeeded(std::string_view name);

}  // namespace sednn
