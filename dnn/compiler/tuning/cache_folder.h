#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "dnn/compiler/options.h"

namespace sednn {

class TuningEntryProto;

// The files of a tuning cache. Any number of threads, processes and machines
// may use one at once. Files that are not its own are left alone.
class CacheFolder {
 public:
  struct Summary {
    std::string key;  // Starts with the device and the library versions.
    std::vector<std::string> ops;
    Tuning effort = Tuning::kOff;
    std::optional<Plan> winner;  // Unset if every plan was barred.
    std::optional<double> microseconds;
    int64_t bytes = 0;
    absl::Time last_used;
  };
  struct Pruned {
    int64_t files = 0;
    int64_t bytes = 0;
  };

  // As `CompileOptions::cache_directory`.
  explicit CacheFolder(
      const std::optional<std::string>& directory = std::nullopt);

  // Empty if there is no cache.
  const std::string& path() const { return path_; }

  // These two go by key, and pass over damaged entries with a warning.
  absl::StatusOr<std::vector<Summary>> List() const;
  // A `TuningResultsProto`, as binary or as protobuf's text.
  absl::StatusOr<std::string> Export(bool as_text) const;

  // Takes either form, and nothing of one that is malformed. An entry of a
  // higher effort stays. Returns how many were written.
  absl::StatusOr<int64_t> Import(std::string_view exported) const;

  // Removes what killed writers left, and then the entries that were used
  // longest ago, until `most_bytes` remain.
  absl::StatusOr<Pruned> Prune(int64_t most_bytes) const;

  // `NotFound` if there is no such entry; any other error means a damaged one.
  absl::Status Read(const std::string& key, TuningEntryProto& entry) const;
  // False if an entry of a higher effort stays.
  absl::StatusOr<bool> Write(const TuningEntryProto& entry) const;

 private:
  std::string FileOf(const std::string& key) const;

  std::string path_;
};

}  // namespace sednn
