#include "dnn/compiler/tuning_cache.h"

#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "dnn/compiler/plan_proto.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kMagic = "SEDNNTUN";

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

}  // namespace

TuningCache::TuningCache(const Target& target, const CompileOptions& options)
    : directory_(options.cache_directory.value_or(DefaultDirectory())),
      context_(absl::StrFormat(
          "%s|%s|deterministic=%v|tf32=%v|strict=%v,%v|workspace=%d|engines=%s",
          target.key, target.executor == nullptr ? "described" : "real",
          options.deterministic, options.allow_tf32, options.strict,
          options.strict_numerics,
          std::max<int64_t>(options.workspace_limit, -1),
          absl::StrJoin(
              std::set(options.engines.begin(), options.engines.end()), ","))) {
}

std::string TuningCache::KeyOf(const Offer& offer) const {
  return absl::StrCat(context_, "|", offer.piece.Key());
}

bool TuningCache::Load(Tuning effort, Offer& offer) const {
  if (directory_.empty()) return false;
  const std::string key = KeyOf(offer);
  const auto contents =
      ReadFile(absl::StrCat(directory_, "/", StableHash(key)));
  if (!contents.ok()) return false;
  const auto payload = Unseal(kMagic, *contents);
  TuningEntryProto entry;
  if (!payload.ok() || !entry.ParseFromString(*payload) ||
      entry.version() != kVersion || entry.key() != key ||
      entry.effort() < static_cast<int>(effort)) {
    return false;
  }

  std::vector<Candidate> candidates;
  for (const TuningEntryProto::Result& result : entry.results()) {
    const Plan plan = FromProto(result.plan());
    const auto offered =
        std::ranges::find(offer.candidates, plan, &Candidate::plan);
    Candidate& candidate =
        candidates.emplace_back(offered == offer.candidates.end()
                                    ? Candidate{plan, Estimate(offer, plan)}
                                    : *offered);
    if (result.has_microseconds()) candidate.measured = result.microseconds();
    candidate.checked = result.checked();
    candidate.binary = result.binary();
  }
  for (const Candidate& candidate : offer.candidates) {
    if (candidate.plan.fallback &&
        std::ranges::count(candidates, candidate.plan, &Candidate::plan) == 0) {
      candidates.push_back(candidate);
    }
  }
  offer.candidates = std::move(candidates);
  for (const DeclineProto& barred : entry.barred()) {
    offer.declined.push_back(FromProto(barred));
  }
  return true;
}

void TuningCache::Store(Tuning effort, const Offer& offer,
                        const std::vector<Declined>& barred) const {
  if (directory_.empty()) return;
  TuningEntryProto entry;
  entry.set_version(kVersion);
  entry.set_key(KeyOf(offer));
  entry.set_effort(static_cast<int>(effort));
  for (const Candidate& candidate : offer.candidates) {
    TuningEntryProto::Result& result = *entry.add_results();
    *result.mutable_plan() = ToProto(candidate.plan);
    if (candidate.measured) result.set_microseconds(*candidate.measured);
    result.set_checked(candidate.checked);
    if (entry.results_size() == 1 && candidate.step != nullptr) {
      result.set_binary(candidate.step->binary());
    }
  }
  for (const Declined& plan : barred) *entry.add_barred() = ToProto(plan);

  CreatePrivateDirectory(directory_);
  const absl::Status written =
      WriteFile(absl::StrCat(directory_, "/", StableHash(entry.key())),
                Seal(kMagic, entry.SerializeAsString()));
  if (!written.ok() && !warned_.exchange(true)) {
    LOG(WARNING) << "Tuning results are not saved: " << written.message();
  }
}

}  // namespace sednn
