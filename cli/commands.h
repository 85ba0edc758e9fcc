#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "dnn/compiler/options.h"

namespace sednn::cli {

// What the command line holds. Each command reads its own part.
struct Flags {
  std::string graph;
  std::string device = "auto";
  std::vector<std::string> inputs;
  std::vector<std::string> sizes;  // Each as "length=100".
  std::string output;
  std::optional<std::string> cache;
  std::optional<Tuning> tuning;
  bool deterministic = false;
  bool no_tf32 = false;
  bool strict = false;
  std::optional<bool> strict_numerics;
  bool random_weights = false;
  bool require_cached = false;
  std::string trace;
  std::string dump;
  std::string imported;
  bool text = false;
  int64_t most_bytes = CompileOptions().cache_size_limit;
  int steps = 1;
  bool check = false;
  bool json = false;
  bool dot = false;
};

inline constexpr int kFailure = 1;
inline constexpr int kBadInput = 2;

// Gives the exit status. A process calls it once.
int Main(int argc, const char* const* argv);

absl::Status Run(const Flags& flags);
absl::Status Explain(const Flags& flags);
absl::Status Compile(const Flags& flags);
absl::Status ListDevices(const Flags& flags);

absl::Status ListCache(const Flags& flags);
absl::Status ExportCache(const Flags& flags);
absl::Status ImportCache(const Flags& flags);
absl::Status PruneCache(const Flags& flags);

}  // namespace sednn::cli
