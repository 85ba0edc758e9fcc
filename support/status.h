// Helpers for making and passing on statuses. Public headers do not include
// this file, so its macros cannot clash with a caller's.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "support/status_macros.h"

#define RETURN_IF_ERROR SEDNN_RETURN_IF_ERROR
#define ASSIGN_OR_RETURN SEDNN_ASSIGN_OR_RETURN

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
