#include "cli/overwrites.h"

#include <sys/stat.h>

#include <filesystem>

#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {
namespace {

// The same for all names of one file, even before it exists. Empty for a pipe
// or a terminal, where writing destroys nothing.
std::string IdentityOf(const std::string& path) {
  if (path.empty()) return "";
  if (struct stat file = {}; stat(path.c_str(), &file) == 0) {
    return S_ISREG(file.st_mode) || S_ISBLK(file.st_mode)
               ? absl::StrCat(file.st_dev, ":", file.st_ino)
               : "";
  }
  std::error_code unreadable;  // The write then fails too.
  return std::filesystem::weakly_canonical(
      std::filesystem::absolute(FollowLinks(path), unreadable), unreadable);
}

}  // namespace

void OverwriteGuard::Protect(const std::string& path, const std::string& what) {
  if (const std::string identity = IdentityOf(path); !identity.empty())
    labels_.emplace(identity, absl::StrCat(what, " ", path));
}

absl::Status OverwriteGuard::Claim(const std::string& path) {
  if (const auto found = labels_.find(IdentityOf(path)); found != labels_.end())
    return Invalid("the output %s would overwrite %s", path, found->second);
  Protect(path, "the other output");
  return absl::OkStatus();
}

}  // namespace sednn::cli
