#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_format.h"

namespace sednn {

// How an engine refuses a piece or a plan. The compiler keeps the reason for
// `Explain` and goes on; any other error stops compilation.
template <typename... Args>
absl::Status Decline(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

// How an engine for a few ops declines the others. `Explain` leaves it out.
inline absl::Status NotItsOp() { return absl::UnimplementedError(""); }

inline bool IsDecline(const absl::Status& status) {
  return absl::IsUnimplemented(status);
}

}  // namespace sednn
