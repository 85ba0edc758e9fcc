#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sednn {

absl::StatusOr<std::string> ReadFile(const std::string& path);

// Replaces `path` by a rename, so a reader sees the old file or the whole new
// one, even if the writer is killed. Devices and pipes are written in place.
absl::Status WriteFile(const std::string& path, std::string_view contents);

}  // namespace sednn
