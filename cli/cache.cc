// `sednn cache`.
#include <filesystem>
#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/job.h"
#include "dnn/compiler/tuning/cache_folder.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {

absl::Status ListCache(const Flags& flags) {
  constexpr std::string_view kEfforts[] = {"off", "default", "full"};
  const CacheFolder folder(flags.cache);
  ASSIGN_OR_RETURN(const auto entries, folder.List());
  Json list = Json::array();
  std::string text;
  std::string device;
  int64_t bytes = 0;
  for (const CacheFolder::Summary& entry : entries) {
    if (const std::string own = entry.key.substr(0, entry.key.find('|'));
        own != device) {
      absl::StrAppend(&text, device = own, "\n");
    }
    const Plan winner = entry.winner.value_or(Plan{"none"});
    const std::string_view effort = kEfforts[static_cast<int>(entry.effort)];
    list.push_back(
        {{"device", device},
         {"key", entry.key},
         {"ops", entry.ops},
         {"effort", effort},
         {"engine", winner.engine},
         {"plan", winner.ToString()},
         {"microseconds",
          entry.microseconds ? Json(*entry.microseconds) : Json()},
         {"bytes", entry.bytes},
         {"last_used", absl::FormatTime(absl::RFC3339_sec, entry.last_used,
                                        absl::UTCTimeZone())}});
    absl::StrAppendFormat(
        &text, "  %-7s %9s  %-6s %s  %s\n", effort,
        entry.microseconds ? absl::StrFormat("%.1f us", *entry.microseconds)
                           : "-",
        winner.engine, winner.ToString(), absl::StrJoin(entry.ops, "+"));
    bytes += entry.bytes;
  }
  if (flags.json) {
    Print({{"folder", folder.path()}, {"bytes", bytes}, {"entries", list}});
  } else {
    std::cout << text << entries.size() << " entries, " << bytes
              << " bytes, in " << folder.path() << "\n";
  }
  return absl::OkStatus();
}

absl::Status ExportCache(const Flags& flags) {
  const CacheFolder folder(flags.cache);
  ASSIGN_OR_RETURN(const std::string exported, folder.Export(flags.text));
  OverwriteGuard guard;
  std::error_code absent;
  for (const auto& file :
       std::filesystem::directory_iterator(folder.path(), absent)) {
    if (file.path().extension() == ".tuning")
      guard.Protect(file.path(), "the cache entry");
  }
  RETURN_IF_ERROR(guard.Claim(flags.output));
  return AsBadInput(WriteFile(flags.output, exported));
}

absl::Status ImportCache(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::string exported,
                   ReadInput(flags.imported,
                             [](std::string_view) { return kMaxProtoBytes; }));
  ASSIGN_OR_RETURN(
      const int64_t count,
      WithContext(flags.imported, CacheFolder(flags.cache).Import(exported)));
  std::cout << "Imported " << count << " entries.\n";
  return absl::OkStatus();
}

absl::Status PruneCache(const Flags& flags) {
  ASSIGN_OR_RETURN(const CacheFolder::Pruned pruned,
                   CacheFolder(flags.cache).Prune(flags.most_bytes));
  std::cout << "Removed " << pruned.files << " files, " << pruned.bytes
            << " bytes.\n";
  return absl::OkStatus();
}

}  // namespace sednn::cli
