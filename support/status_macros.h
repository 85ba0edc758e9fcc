// For callers: ways to pass on a status that is not OK.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define SEDNN_RETURN_IF_ERROR(...)                           \
  do {                                                       \
    if (absl::Status error_ = (__VA_ARGS__); !error_.ok()) { \
      return error_;                                         \
    }                                                        \
  } while (false)

#define SEDNN_PASTE_TOKENS(a, b) a##b
#define SEDNN_PASTE(a, b) SEDNN_PASTE_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SEDNN_ASSIGN_THROUGH(result, target, ...)      \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SEDNN_ASSIGN_OR_RETURN(target, ...) \
  SEDNN_ASSIGN_THROUGH(SEDNN_PASTE(result_, __LINE__), target, __VA_ARGS__)
