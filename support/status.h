// Helpers for making and passing on statuses. Public headers do not include
// this file, so its macros cannot clash with a caller's.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#define RETURN_IF_ERROR(...)                                 \
  do {                                                       \
    if (absl::Status error_ = (__VA_ARGS__); !error_.ok()) { \
      return error_;                                         \
    }                                                        \
  } while (false)

#define SEDNN_PASTE_TOKENS(a, b) a##b
#define SEDNN_PASTE(a, b) SEDNN_PASTE_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SEDNN_ASSIGN_OR_RETURN(result, target, ...)    \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) \
  SEDNN_ASSIGN_OR_RETURN(SEDNN_PASTE(result_, __LINE__), target, __VA_ARGS__)

namespace sednn {

// The caller's input breaks a rule.
template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Puts "`where`: " before the message of an error.
inline absl::Status WithContext(std::string_view where,
                                const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(where, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> WithContext(std::string_view where,
                              absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return WithContext(where, result.status());
}

}  // namespace sednn
