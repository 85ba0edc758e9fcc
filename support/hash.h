#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sednn {

// 128 bits as 32 hexadecimal digits, the same on every machine and release.
std::string StableHash(std::string_view bytes);
inline constexpr size_t kHashSize = 32;

// Wraps `payload` as `magic`, its hash, and itself.
std::string Seal(std::string_view magic, std::string_view payload);

// The payload of what `Seal` made, or an error if any byte changed.
absl::StatusOr<std::string_view> Unseal(std::string_view magic,
                                        std::string_view sealed);

}  // namespace sednn
