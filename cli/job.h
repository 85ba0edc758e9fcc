#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "cli/device.h"
#include "cli/overwrites.h"
#include "nlohmann/json.hpp"
#include "support/file.h"

namespace sednn::cli {

using Json = nlohmann::ordered_json;

// A graph or executable that was read from a file, and the device to run it on.
class Job {
 public:
  static absl::StatusOr<Job> Open(const Flags& flags, Tuning default_tuning);

  const Device& device() const { return device_; }
  // At the sizes of `--size`, if it is given.
  const Graph& graph() const { return graph_; }
  const CompileOptions& options() const { return options_; }
  // It knows the graph and the device's file.
  OverwriteGuard& guard() { return guard_; }

  // Compiles the graph, unless the file was an executable.
  absl::StatusOr<Executable> Compile();

  // The fields that the JSON of all commands shares.
  Json Summary(const Executable& executable) const;
  // The same, and the device's notes, as lines of text.
  std::string SummaryText(const Executable& executable) const;

 private:
  absl::StatusOr<Job> WithSizes(const Flags& flags) &&;
  std::vector<std::string> Notes(const Executable& executable) const;

  Device device_;
  Graph declared_;
  SizeValues sizes_;
  Graph graph_;
  OverwriteGuard guard_;
  CompileOptions options_;
  std::optional<Executable> loaded_;
  double compile_seconds_ = 0;
};

Json ToJson(const std::vector<PieceReport>& pieces);
std::string ToText(const Json& json);
void Print(const Json& json);

// Marks a failure to read or write what the user named as the user's error.
absl::Status AsBadInput(const absl::Status& status);
absl::StatusOr<std::string> ReadInput(const std::string& path, SizeLimit limit);

}  // namespace sednn::cli
