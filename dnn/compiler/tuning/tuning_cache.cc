#include "dnn/compiler/tuning/tuning_cache.h"

#include <set>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "dnn/compiler/piece/plan_proto.h"
#include "support/status.h"

namespace sednn {
namespace {

void TakeResults(const TuningEntryProto& entry, Offer& offer) {
  std::vector<Candidate> candidates;
  for (const TuningEntryProto::Result& result : entry.results()) {
    Plan plan = FromProto(result.plan());
    if (result.slowdown() > 0) plan.slowdown = result.slowdown();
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
}

std::string EnginesOf(const Target& target) {
  return absl::StrJoin(target.engines, ",",
                       [](std::string* text, const auto& engine) {
                         absl::StrAppend(text, engine->name());
                       });
}

}  // namespace

std::string ConstraintsOf(const CompileOptions& options) {
  return absl::StrFormat(
      "deterministic=%v|tf32=%v|strict=%v,%v|workspace=%d|engines=%s|lists=%s%"
      "s",
      options.deterministic, options.allow_tf32, options.strict,
      options.strict_numerics, std::max<int64_t>(options.workspace_limit, -1),
      absl::StrJoin(std::set(options.engines.begin(), options.engines.end()),
                    ","),
      absl::StrJoin(options.heuristics, ",",
                    [](std::string* text, Heuristic list) {
                      absl::StrAppend(text, static_cast<int>(list));
                    }),
      options.avoid_recompiling ? "|avoid_recompiling" : "");
}

TuningCache::TuningCache(const Target& target, const CompileOptions& options)
    : executor_(target.executor),
      folder_(options.cache_directory),
      size_limit_(options.cache_size_limit),
      context_(absl::StrFormat(
          "%s|%s|has=%s|revision=%s|%s", target.key,
          target.executor == nullptr ? "described" : "real", EnginesOf(target),
          target.revision, ConstraintsOf(options))) {}

std::string TuningCache::KeyOf(const Offer& offer) const {
  return absl::StrCat(context_, "|", offer.piece.Key());
}

bool TuningCache::Read(Tuning effort, const Offer& offer,
                       TuningEntryProto& entry) const {
  if (folder_.path().empty()) return false;
  const absl::Status read = folder_.Read(KeyOf(offer), entry);
  if (!absl::IsNotFound(read)) WarnOnce("Tuning results are not loaded", read);
  return read.ok() && entry.effort() >= static_cast<int>(effort);
}

bool TuningCache::Load(Tuning effort, Offer& offer) const {
  TuningEntryProto entry;
  if (!Read(effort, offer, entry)) return false;
  TakeResults(entry, offer);
  return true;
}

bool TuningCache::Recall(Tuning effort, Offer& offer) const {
  TuningEntryProto entry;
  if (!Read(effort, offer, entry)) return false;
  for (const DeclineProto& declined : entry.declined())
    offer.declined.push_back(FromProto(declined));
  TakeResults(entry, offer);
  return true;
}

void TuningCache::Store(Tuning effort, const Offer& offer,
                        const std::vector<Declined>& barred) const {
  if (folder_.path().empty()) return;
  // The best plan may have failed only for want of memory.
  if (executor_ != nullptr && executor_->IsNearlyFull()) return;
  TuningEntryProto entry;
  for (const std::string& op : offer.piece.OpNames()) entry.add_ops(op);
  entry.set_key(KeyOf(offer));
  entry.set_effort(static_cast<int>(effort));
  for (const Candidate& candidate : offer.candidates) {
    TuningEntryProto::Result& result = *entry.add_results();
    *result.mutable_plan() = ToProto(candidate.plan);
    if (candidate.measured) result.set_microseconds(*candidate.measured);
    result.set_checked(candidate.checked);
    result.set_slowdown(candidate.plan.slowdown);
    if (entry.results_size() == 1 && candidate.step != nullptr) {
      result.set_binary(candidate.step->binary());
    }
  }
  for (const Declined& plan : barred) *entry.add_barred() = ToProto(plan);
  for (const Declined& declined : offer.declined) {
    if (std::ranges::count(barred, declined) == 0)
      *entry.add_declined() = ToProto(declined);
  }

  const absl::Status written = folder_.Write(entry).status();
  if (written.ok()) grew_ = true;
  WarnOnce("Tuning results are not saved", written);
}

void TuningCache::Trim() const {
  if (grew_ && size_limit_ >= 0)
    WarnOnce("The cache is not pruned", folder_.Prune(size_limit_).status());
}

void TuningCache::WarnOnce(std::string_view loss,
                           const absl::Status& cause) const {
  if (!cause.ok() && !warned_.exchange(true))
    LOG(WARNING) << loss << ": " << cause.message();
}

}  // namespace sednn
