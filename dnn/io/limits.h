// What a file may hold. Each is far above any real model, and keeps a refusal
// quick.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace sednn {

inline constexpr int64_t kMaxGraphBytes = 16 << 20;
// Nodes, inputs and outputs together.
inline constexpr int64_t kMaxGraphItems = 100'000;
inline constexpr int64_t kMaxTokens = 2'000'000;
inline constexpr int kMaxNesting = 64;
inline constexpr int64_t kMaxSafetensorsHeaderBytes = 16 << 20;
inline constexpr int64_t kMaxSafetensorsBytes = int64_t{1} << 40;

inline absl::Status CheckGraphSize(int64_t items) {
  if (items <= kMaxGraphItems) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the graph is past the limit of ", kMaxGraphItems,
                   " nodes, inputs and outputs"));
}

}  // namespace sednn
