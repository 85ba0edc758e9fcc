#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sednn {

// Gives the most bytes that a file may have, from its first few thousand.
using SizeLimit = absl::FunctionRef<int64_t(std::string_view start)>;

// Refuses a file that is past the limit before it reads the rest.
absl::StatusOr<std::string> ReadFile(const std::string& path, SizeLimit limit);
// With protobuf's limit.
absl::StatusOr<std::string> ReadFile(const std::string& path);
inline constexpr int64_t kMaxProtoBytes = INT32_MAX;

// Where the links that `path` names lead, whether or not a file is there.
std::string FollowLinks(const std::string& path);

// Replaces `path` by a rename, so a reader sees the old file or the whole new
// one, even if the writer is killed. The file keeps its permissions, and a link
// stays a link. Devices and pipes are written in place.
absl::Status WriteFile(const std::string& path, std::string_view contents);

}  // namespace sednn
