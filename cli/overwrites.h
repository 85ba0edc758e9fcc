#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"

namespace sednn::cli {

// Keeps a command from writing over a file that it reads, or over another of
// its outputs, by whatever name or link. An empty path stands for no file.
class OverwriteGuard {
 public:
  // `what` names the file in the error, as "the graph".
  void Protect(const std::string& path, const std::string& what);
  // Refuses a path that is protected, and else protects it.
  absl::Status Claim(const std::string& path);

 private:
  std::map<std::string, std::string> labels_;  // By the files' identities.
};

}  // namespace sednn::cli
