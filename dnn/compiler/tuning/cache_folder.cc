#include "dnn/compiler/tuning/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "dnn/compiler/piece/plan_proto.h"
#include "dnn/io/graph_proto.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kMagic = "SEDNNTUN";
constexpr std::string_view kSuffix = ".tuning";

// No writer takes this long between creating a draft and renaming it.
constexpr absl::Duration kDraftLifetime = absl::Hours(1);

std::string DefaultDirectory() {
  if (const char* chosen = std::getenv("SEDNN_CACHE")) return chosen;
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache && *cache) {
    return absl::StrCat(cache, "/sednn");
  }
  const char* home = std::getenv("HOME");
  return home == nullptr ? "" : absl::StrCat(home, "/.cache/sednn");
}

// Entries hold GPU code, so a folder that this creates is private to its user.
void CreatePrivateDirectory(const std::string& path) {
  std::error_code ignored;  // The write that follows reports any failure.
  if (std::filesystem::create_directories(path, ignored)) {
    std::filesystem::permissions(path, std::filesystem::perms::owner_all,
                                 ignored);
  }
}

struct File {
  std::string path;
  bool is_draft;
  int64_t bytes;
  absl::Time last_used;
};

absl::StatusOr<std::vector<File>> FilesIn(const std::string& directory) {
  if (directory.empty()) return Invalid("no cache folder is set");
  std::vector<File> files;
  std::error_code error;
  for (std::filesystem::directory_iterator next(directory, error), end;
       !error && next != end; next.increment(error)) {
    const std::string name = next->path().filename();
    const bool is_draft = name.ends_with(".tmp");
    struct stat status = {};
    // Another process may have removed it since.
    if (name.find(kSuffix) != kHashSize ||
        (!is_draft && !name.ends_with(kSuffix)) ||
        stat(next->path().c_str(), &status) != 0)
      continue;
    files.push_back({next->path(), is_draft, status.st_size,
                     absl::TimeFromTimespec(status.st_mtim)});
  }
  if (error && error != std::errc::no_such_file_or_directory)
    return Invalid("cannot list %s: %s", directory, error.message());
  return files;
}

absl::Status Check(const TuningEntryProto& entry) {
  RETURN_IF_ERROR(CheckFormatVersion("cache entry", entry.version(), kVersion));
  const auto is_timed_wrongly = [](const TuningEntryProto::Result& result) {
    return !std::isfinite(result.microseconds()) || result.microseconds() < 0;
  };
  if (entry.key().empty() || entry.effort() < 0 ||
      entry.effort() > static_cast<int>(Tuning::kFull) ||
      std::ranges::any_of(entry.results(), is_timed_wrongly)) {
    return Invalid(
        "an entry needs a key, an effort of 0 to 2, and times that are finite");
  }
  return absl::OkStatus();
}

absl::Status ReadEntry(const std::string& path, TuningEntryProto& entry) {
  ASSIGN_OR_RETURN(const std::string contents, ReadFile(path));
  ASSIGN_OR_RETURN(const std::string_view payload,
                   WithContext(path, Unseal(kMagic, contents)));
  if (!entry.ParseFromString(payload)) return Invalid("%s is malformed", path);
  return WithContext(path, Check(entry));
}

absl::StatusOr<std::vector<std::pair<File, TuningEntryProto>>> ReadAll(
    const std::string& directory) {
  ASSIGN_OR_RETURN(const std::vector<File> files, FilesIn(directory));
  std::vector<std::pair<File, TuningEntryProto>> entries;
  for (const File& file : files) {
    if (file.is_draft) continue;
    const absl::Status read = ReadEntry(
        file.path, entries.emplace_back(file, TuningEntryProto()).second);
    if (read.ok()) continue;
    entries.pop_back();
    if (!absl::IsNotFound(read))
      LOG(WARNING) << "Passing over " << read.message();
  }
  std::ranges::sort(entries, {}, [](const auto& entry) -> const std::string& {
    return entry.second.key();
  });
  return entries;
}

class FirstError final : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int, std::string_view message) override {
    status.Update(Invalid("line %d: %s", line + 1, message));
  }

  absl::Status status;
};

// Only kernels count, so that a person may edit the rest of the text form.
std::string ChecksumOf(const TuningResultsProto& all) {
  std::string hashes;
  for (const TuningEntryProto& entry : all.entries()) {
    for (const TuningEntryProto::Result& result : entry.results()) {
      if (!result.binary().empty()) hashes += StableHash(result.binary());
    }
  }
  return StableHash(hashes);
}

absl::Status ParseExport(std::string_view exported, TuningResultsProto& all) {
  constexpr char kVersionTag = '\x08';
  if (exported.starts_with(kVersionTag)) {
    if (!all.ParseFromString(exported))
      return Invalid("it is damaged or cut short");
  } else {
    FirstError error;
    google::protobuf::TextFormat::Parser parser;
    parser.RecordErrorsTo(&error);
    if (!parser.ParseFromString(absl::StripPrefix(exported, "\xEF\xBB\xBF"),
                                &all)) {
      return Invalid("it is not an exported cache: %s", error.status.message());
    }
    // Only the binary reader checks that.
    if (!all.ParseFromString(all.SerializeAsString()))
      return Invalid("a name in it is not UTF-8");
  }
  RETURN_IF_ERROR(
      CheckFormatVersion("exported cache", all.version(), kVersion));
  for (const TuningEntryProto& entry : all.entries())
    RETURN_IF_ERROR(Check(entry));
  if (all.count() != all.entries_size()) {
    return Invalid("it is cut short: it has %d of its %d entries",
                   all.entries_size(), all.count());
  }
  if (all.checksum() != ChecksumOf(all))
    return Invalid(
        "it is damaged or cut short: the checksum of its kernels does not "
        "match");
  return absl::OkStatus();
}

}  // namespace

CacheFolder::CacheFolder(const std::optional<std::string>& directory)
    : path_(directory ? *directory : DefaultDirectory()) {}

std::string CacheFolder::FileOf(const std::string& key) const {
  return absl::StrCat(path_, "/", StableHash(key), kSuffix);
}

absl::Status CacheFolder::Read(const std::string& key,
                               TuningEntryProto& entry) const {
  const std::string file = FileOf(key);
  RETURN_IF_ERROR(ReadEntry(file, entry));
  if (entry.key() != key) return Invalid("%s holds another key", file);
  utimensat(AT_FDCWD, file.c_str(), nullptr,
            0);  // A read-only cache keeps its times.
  return absl::OkStatus();
}

absl::StatusOr<bool> CacheFolder::Write(const TuningEntryProto& entry) const {
  if (TuningEntryProto known;
      Read(entry.key(), known).ok() && known.effort() > entry.effort())
    return false;
  TuningEntryProto versioned = entry;
  versioned.set_version(kVersion);
  CreatePrivateDirectory(path_);
  RETURN_IF_ERROR(WriteFile(FileOf(entry.key()),
                            Seal(kMagic, versioned.SerializeAsString())));
  return true;
}

absl::StatusOr<std::vector<CacheFolder::Summary>> CacheFolder::List() const {
  ASSIGN_OR_RETURN(const auto entries, ReadAll(path_));
  std::vector<Summary> summaries;
  for (const auto& [file, entry] : entries) {
    Summary& summary = summaries.emplace_back(
        Summary{.key = entry.key(),
                .ops = {entry.ops().begin(), entry.ops().end()},
                .effort = static_cast<Tuning>(entry.effort()),
                .bytes = file.bytes,
                .last_used = file.last_used});
    if (entry.results().empty()) continue;
    summary.winner = FromProto(entry.results(0).plan());
    if (entry.results(0).has_microseconds())
      summary.microseconds = entry.results(0).microseconds();
  }
  return summaries;
}

absl::StatusOr<std::string> CacheFolder::Export(bool as_text) const {
  ASSIGN_OR_RETURN(auto entries, ReadAll(path_));
  TuningResultsProto all;
  all.set_version(kVersion);
  all.set_count(std::ssize(entries));
  for (auto& [file, entry] : entries) *all.add_entries() = std::move(entry);
  all.set_checksum(ChecksumOf(all));
  if (as_text) all.DiscardUnknownFields();  // They would print as bare numbers.
  std::string exported;
  const bool fits =
      all.ByteSizeLong() <= kMaxProtoBytes &&
      (as_text ? google::protobuf::TextFormat::PrintToString(all, &exported)
               : all.SerializeToString(&exported)) &&
      exported.size() <= kMaxProtoBytes;
  if (!fits)
    return Invalid("the cache is past the 2 GiB of one file; prune it first");
  return exported;
}

absl::StatusOr<int64_t> CacheFolder::Import(std::string_view exported) const {
  if (path_.empty()) return Invalid("no cache folder is set");
  TuningResultsProto all;
  RETURN_IF_ERROR(ParseExport(exported, all));
  int64_t count = 0;
  for (const TuningEntryProto& entry : all.entries()) {
    ASSIGN_OR_RETURN(const bool written, Write(entry));
    count += written;
  }
  return count;
}

absl::StatusOr<CacheFolder::Pruned> CacheFolder::Prune(
    int64_t most_bytes) const {
  if (most_bytes < 0)
    return Invalid("a size must not be negative, got %d", most_bytes);
  ASSIGN_OR_RETURN(std::vector<File> files, FilesIn(path_));
  std::ranges::sort(files, std::greater(), &File::last_used);
  Pruned pruned;
  int64_t total = 0;
  for (const File& file : files) {
    if (!file.is_draft) total += file.bytes;
    if (file.is_draft ? absl::Now() - file.last_used < kDraftLifetime
                      : total <= most_bytes)
      continue;
    std::error_code error;
    if (std::filesystem::remove(file.path, error))
      pruned = {pruned.files + 1, pruned.bytes + file.bytes};
    if (error)
      return absl::ErrnoToStatus(error.value(),
                                 absl::StrCat("cannot remove ", file.path));
  }
  return pruned;
}

}  // namespace sednn
