#include "support/file.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "support/status.h"

namespace sednn {
namespace {

// Returns 0 or the error number.
int WriteInPlace(const std::string& path, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return errno;
  const size_t written = std::fwrite(contents.data(), 1, contents.size(), file);
  const int error = written == contents.size() ? 0 : errno;
  return std::fclose(file) == 0 ? error : errno;
}

int WriteByRename(const std::string& path, std::string_view contents) {
  const std::string draft =
      absl::StrCat(path, ".", absl::Hex(std::random_device()()), ".tmp");
  int error = WriteInPlace(draft, contents);
  std::error_code ignored;
  if (const auto old = std::filesystem::status(path, ignored);
      std::filesystem::is_regular_file(old)) {
    std::filesystem::permissions(
        draft, old.permissions() & std::filesystem::perms::all, ignored);
  }
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) {
    error = errno;
  }
  if (error != 0) std::remove(draft.c_str());
  return error;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  return ReadFile(path, [](std::string_view) { return kMaxProtoBytes; });
}

absl::StatusOr<std::string> ReadFile(const std::string& path, SizeLimit limit) {
  const std::string action = absl::StrCat("cannot read ", path);
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return absl::ErrnoToStatus(errno, action);
  const absl::Cleanup close = [file] { std::fclose(file); };

  char block[1 << 16];
  std::string contents(block, std::fread(block, 1, sizeof(block), file));
  const uint64_t most = limit(contents);
  std::error_code no_size;  // Of a pipe or a device.
  uint64_t size = std::filesystem::file_size(path, no_size);
  if (no_size) size = 0;
  if (size <= most) contents.reserve(size);
  while (std::max<uint64_t>(size, contents.size()) <= most) {
    const size_t count = std::fread(block, 1, sizeof(block), file);
    if (count == 0) break;
    contents.append(block, count);
  }
  if (std::max<uint64_t>(size, contents.size()) > most) {
    return Invalid("%s: it is past the limit of %d bytes", action, most);
  }
  if (std::ferror(file) != 0) return absl::ErrnoToStatus(errno, action);
  return contents;
}

std::string FollowLinks(const std::string& path) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  std::filesystem::path end = path;
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code no_link;
    const auto target = std::filesystem::read_symlink(end, no_link);
    if (no_link) break;
    end = end.parent_path() / target;
  }
  return end;
}

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  std::error_code ignored;
  // A rename would replace a link, and leave its target as it was.
  const int error = std::filesystem::is_other(path, ignored)
                        ? WriteInPlace(path, contents)
                        : WriteByRename(FollowLinks(path), contents);
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path));
}

}  // namespace sednn
