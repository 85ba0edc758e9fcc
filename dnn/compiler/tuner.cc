#include "dnn/compiler/tuner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <map>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/timing.h"
#include "dnn/compiler/tuning/recency.h"
#include "dnn/compiler/tuning/trial.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kDefaultPlansPerEngine = 12;
// Fewer of those that take seconds to compile, if another engine is the
// favourite.
constexpr int kDefaultCompiledPlans = 3;
// Nor is one compiled whose estimate is this many times its engine's best.
constexpr double kHopelessFactor = 3;
// Pieces are built in batches, and then timed. A batch waits for its slowest
// build, so it must be large to keep many cores busy.
constexpr int kLeastBatch = 16;
constexpr int kPiecesPerCore = 4;
constexpr int kRounds = 7;
constexpr double kDropFactor = 1.25;  // Of the leader's best time.
// Short steps repeat within a sample, to rise above the timer's own cost.
constexpr double kSampleMicroseconds = 40;
constexpr int kMaxRepeats = 10;
// Long steps without rests bring a GPU to its power limit, where its clock
// swings by more than plans differ. Both are in terms of the roofline.
constexpr double kLongMicroseconds = 200;
constexpr double kRestFactor = 3;

Declined DeclinedPlan(const Plan& plan, const absl::Status& why) {
  return {plan.engine, absl::StrCat(plan.ToString(), ": ", why.message())};
}

absl::Status CacheMiss(const Offer& offer) {
  return absl::NotFoundError(
      absl::StrFormat("the cache has no entry for a piece of %s that gives %v",
                      absl::StrJoin(offer.piece.OpNames(), "+"),
                      offer.piece.graph.outputs()[0].type));
}

// Of an untimed offer whose best plan is built.
bool IsWorthStoring(const Offer& offer) {
  const Step& step = *offer.candidates[0].step;
  return !offer.cached && (offer.follows_precedent ? step.kernels_compiled() > 0
                                                   : !step.binary().empty());
}

void Drop(Offer& offer, const Plan& plan, const absl::Status& why) {
  offer.declined.push_back(DeclinedPlan(plan, why));
  offer.candidates.erase(
      std::ranges::find(offer.candidates, plan, &Candidate::plan));
}

}  // namespace

Tuner::Tuner(const Target& target, const CompileOptions& options)
    : target_(target),
      options_(options),
      effort_(options.deterministic || target.executor == nullptr
                  ? Tuning::kOff
                  : options.tuning),
      allocate_(options.allocator || target.executor == nullptr
                    ? options.allocator
                    : ExecutorAllocator(*target.executor)),
      cache_(target, options) {}

absl::Status Tuner::Build(const Offer& offer, Candidate& candidate) const {
  const Engine* engine = target_.FindEngine(candidate.plan.engine);
  if (engine == nullptr) return Decline("this device has no such engine");
  const auto active = target_.Activate();
  ASSIGN_OR_RETURN(
      std::unique_ptr<Step> step,
      engine->Build(offer.piece, candidate.plan, candidate.binary));
  if (options_.workspace_limit >= 0 &&
      step->workspace_size() > options_.workspace_limit) {
    return Decline("needs %d bytes of workspace, above the limit of %d",
                   step->workspace_size(), options_.workspace_limit);
  }
  candidate.step = std::move(step);
  return absl::OkStatus();
}

absl::Status Tuner::BuildAll(std::vector<Job>& jobs) const {
  // Only this thread has the compilation's scope. It tells the workers.
  std::atomic<bool> cancelled = false;
  const auto listen = [&] {
    if (!CheckCancelled().ok()) cancelled = true;
  };
  const auto build = [&] {
    target_.pool->ParallelFor(std::ssize(jobs), [&](int64_t i) {
      listen();
      if (cancelled) return;
      const CancellationScope scope([&] { return cancelled.load(); });
      jobs[i].status = Build(*jobs[i].offer, *jobs[i].candidate);
    });
  };
  if (options_.cancelled && target_.device.compute_capability > 0) {
    // A kernel can take seconds to compile, so this thread only listens.
    const std::future<void> built = std::async(std::launch::async, build);
    while (built.wait_for(std::chrono::milliseconds(20)) !=
           std::future_status::ready)
      listen();
  } else {
    build();
  }
  RETURN_IF_ERROR(CheckCancelled());
  std::vector<std::pair<const Job*, Plan>>
      failed;  // Dropping moves candidates.
  for (const Job& job : jobs) {
    if (job.status.ok()) continue;
    if (!IsDecline(job.status)) return job.status;
    failed.emplace_back(&job, job.candidate->plan);
  }
  for (const auto& [job, plan] : failed) Drop(*job->offer, plan, job->status);
  return absl::OkStatus();
}

std::vector<Candidate*> Tuner::Contenders(Offer& offer) const {
  std::vector<Candidate*> contenders;
  std::map<std::string, int> counts;
  std::map<std::string, double> best_estimates;
  for (Candidate& candidate : offer.candidates) {
    const Plan& plan = candidate.plan;
    const bool compiles = plan.notes.contains("RUNTIME_COMPILATION");
    const int most = compiles && plan.engine != offer.candidates[0].plan.engine
                         ? kDefaultCompiledPlans
                         : kDefaultPlansPerEngine;
    const double best =
        best_estimates.try_emplace(plan.engine, candidate.estimate)
            .first->second;
    const bool is_unlikely =
        counts[plan.engine] >= most ||
        (compiles && candidate.estimate >= kHopelessFactor * best);
    if (plan.fallback || (effort_ != Tuning::kFull && is_unlikely)) continue;
    ++counts[plan.engine];
    contenders.push_back(&candidate);
  }
  return contenders;
}

// Rounds are interleaved because a GPU's clock drifts as it heats up.
absl::Status Tuner::Race(Offer& offer, const Trial& trial, Stream& stream) {
  struct Runner {
    Candidate* candidate;
    std::unique_ptr<CommandBuffer> commands;
    std::vector<double> samples;

    double best() const { return std::ranges::min(samples); }
  };
  const int repeats = static_cast<int>(
      std::clamp<double>(kSampleMicroseconds / offer.roofline, 1, kMaxRepeats));
  ASSIGN_OR_RETURN(const L2State l2,
                   trial.MakeL2State(offer.cold_inputs, repeats));
  std::vector<Runner> runners;
  for (Candidate& candidate : offer.candidates) {
    if (candidate.step == nullptr) continue;
    auto commands = trial.Record(*candidate.step, l2.repeats());
    const absl::Status warmed =
        commands.ok() ? (*commands)->Submit(stream) : commands.status();
    RETURN_IF_ERROR(WithContext(
        absl::StrCat(candidate.plan.engine, " ", candidate.plan.ToString()),
        stream.BlockHostUntilDone()));
    if (warmed.ok()) {
      runners.push_back({&candidate, *std::move(commands)});
    } else {
      offer.declined.push_back(DeclinedPlan(candidate.plan, warmed));
    }
  }
  candidates_timed_ += static_cast<int>(runners.size());

  for (int round = 0; round < kRounds && !runners.empty(); ++round) {
    for (Runner& runner : runners) {
      RETURN_IF_ERROR(CheckCancelled());
      RETURN_IF_ERROR(l2.Restore());
      ASSIGN_OR_RETURN(const double time,
                       TimeMicroseconds(stream, [&](Stream& timed) {
                         return runner.commands->Submit(timed);
                       }));
      runner.samples.push_back(time / repeats);
      runner.candidate->measured = Median(runner.samples);
      if (offer.roofline >= kLongMicroseconds)
        absl::SleepFor(absl::Microseconds(kRestFactor * offer.roofline));
    }
    const double lead =
        std::ranges::min_element(runners, {}, &Runner::best)->best();
    std::erase_if(runners, [&](const Runner& runner) {
      return round > 0 && runner.best() > kDropFactor * lead;
    });
  }
  std::erase_if(offer.candidates, [](const Candidate& candidate) {
    return !candidate.measured && !candidate.plan.fallback;
  });
  std::ranges::stable_sort(offer.candidates, {}, [](const Candidate& c) {
    return std::pair(!c.measured, c.cost());
  });
  return absl::OkStatus();
}

absl::Status Tuner::Tune(Offer& offer, const Executable* trusted,
                         Stream& stream) {
  int64_t workspace = trusted == nullptr ? 0 : trusted->workspace_size();
  for (const Candidate& candidate : offer.candidates) {
    if (candidate.step == nullptr) continue;
    workspace = std::max(workspace, candidate.step->workspace_size());
  }
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(target_, stream, allocate_,
                                              offer.piece, workspace));
  RETURN_IF_ERROR(Race(offer, trial, stream));

  std::vector<Declined> barred;
  while (trusted != nullptr && !offer.candidates.empty() &&
         offer.candidates[0].measured) {
    Candidate& winner = offer.candidates[0];
    const absl::Status verdict =
        trial.Check(*winner.step, winner.plan.tf32, *trusted);
    winner.checked = verdict.ok();
    if (winner.checked) break;
    if (!absl::IsDataLoss(verdict)) return verdict;
    Drop(offer, winner.plan, WithContext("barred as wrong", verdict));
    barred.push_back(offer.declined.back());
    LOG(WARNING) << barred.back().engine << " " << barred.back().reason;
  }
  // Only the winner is sure to be right, so only it may be chosen.
  std::erase_if(offer.candidates, [&](const Candidate& candidate) {
    return trusted != nullptr && candidate.measured && !candidate.checked;
  });
  cache_.Store(effort_, offer, barred);
  offer.cached = true;
  return absl::OkStatus();
}

// The piece on the checker alone, which may take several steps for it.
absl::StatusOr<Executable> Tuner::CompileCheck(const Piece& piece) const {
  if (target_.checker == nullptr) return Decline("there is no checker");
  return Compile(target_, piece.graph,
                 {.tuning = Tuning::kOff,
                  .alignment = std::ranges::min(piece.alignments),
                  .cache_directory = "",
                  .dynamic_shapes = piece.dynamic_shapes,
                  .engines = {std::string(target_.checker->name())},
                  .cancelled = options_.cancelled});
}

absl::Status Tuner::TuneBatch(absl::Span<Offer* const> offers, Stream& stream) {
  std::vector<Job> jobs;
  for (Offer* offer : offers) {
    for (Candidate* contender : Contenders(*offer))
      jobs.push_back({offer, contender});
  }
  RETURN_IF_ERROR(BuildAll(jobs));
  std::vector<absl::StatusOr<Executable>> checks(offers.size());
  target_.pool->ParallelFor(std::ssize(offers), [&](int64_t i) {
    checks[i] = CompileCheck(offers[i]->piece);
  });
  for (size_t i = 0; i < offers.size(); ++i) {
    if (!IsDecline(checks[i].status())) RETURN_IF_ERROR(checks[i].status());
    const absl::Status tuned =
        Tune(*offers[i], checks[i].ok() ? &*checks[i] : nullptr, stream);
    if (!absl::IsResourceExhausted(tuned)) {
      RETURN_IF_ERROR(tuned);
    } else {
      offers[i]->declined.push_back(
          {"tuner", absl::StrCat("not tuned: ", tuned.message())});
    }
  }
  return absl::OkStatus();
}

Shortcuts Tuner::shortcuts() {
  const auto recall = [this](Offer& offer) {
    offer.cached = cache_.Recall(effort_, offer);
    cache_hits_ += offer.cached;
    return offer.cached;
  };
  // Under a limit on the workspace, a plan that settles may yet be refused.
  return {recall, effort_ == Tuning::kOff && options_.workspace_limit < 0};
}

void Tuner::LoadFromCache(Tuning effort, Offer& offer) {
  offer.cached = cache_.Load(effort, offer);
  cache_hits_ += offer.cached;
}

absl::Status Tuner::Rank(const Layout& layout, const Matches& matches) {
  std::vector<Offer*> offers;
  offers.reserve(matches.offers.size());
  for (const auto& [key, offer] : matches.offers) offers.push_back(offer.get());
  std::erase_if(offers, [&](Offer* offer) {
    if (offer->cached || offer->candidates.empty()) return true;
    // A lone plan is still timed if it can be checked, and to price the cover.
    const size_t least = target_.checker == nullptr ? 2 : 1;
    const bool tune = effort_ != Tuning::kOff && offer->runs_repeatedly &&
                      !offer->piece.Head().op.info().needs_peers &&
                      Contenders(*offer).size() >= least;
    LoadFromCache(tune ? effort_ : Tuning::kOff, *offer);
    return offer->cached || !tune;
  });
  if (offers.empty()) return absl::OkStatus();
  if (options_.require_cached) return CacheMiss(*offers[0]);

  FindColdInputs(layout, matches, target_.device.l2_cache_size);
  std::ranges::stable_sort(offers, std::greater(), &Offer::roofline);
  ASSIGN_OR_RETURN(const auto stream, target_.executor->CreateStream());
  const absl::Time deadline = absl::Now() + options_.tuning_budget;
  const int total = static_cast<int>(offers.size());
  const int batch = std::max(kLeastBatch, kPiecesPerCore * AvailableCores());
  for (int done = 0; done < total && absl::Now() < deadline; done += batch) {
    if (options_.progress) options_.progress(done, total);
    RETURN_IF_ERROR(
        TuneBatch(absl::MakeConstSpan(offers).subspan(done, batch), *stream));
  }
  // A piece that time or memory left untuned takes any result that is cached.
  for (Offer* offer : offers) {
    if (!offer->cached) LoadFromCache(Tuning::kOff, *offer);
  }
  if (options_.progress) options_.progress(total, total);
  return absl::OkStatus();
}

absl::StatusOr<bool> Tuner::BuildBest(std::vector<Offer*> offers) {
  std::ranges::sort(offers, std::less());
  offers.erase(std::ranges::unique(offers).begin(), offers.end());
  std::vector<Job> jobs;
  for (Offer* offer : offers) {
    Candidate& best = offer->candidates[0];
    if (best.step == nullptr) jobs.push_back({offer, &best});
  }
  RETURN_IF_ERROR(BuildAll(jobs));
  for (const Job& job : jobs) {
    if (job.status.ok() && IsWorthStoring(*job.offer)) {
      if (options_.require_cached) return CacheMiss(*job.offer);
      cache_.Store(Tuning::kOff, *job.offer);
    }
  }
  return std::ranges::all_of(jobs, &absl::Status::ok, &Job::status);
}

absl::Status Tuner::BuildBatched(const std::vector<Offer*>& offers) {
  std::vector<Offer> twins(offers.size());
  std::vector<Offer*> to_build;
  for (size_t i = 0; i < offers.size(); ++i) {
    Offer& twin = twins[i] = *offers[i];
    twin.piece.batched = true;
    Candidate best = twin.candidates[0];
    twin.cached = cache_.Load(Tuning::kOff, twin) && !twin.candidates.empty() &&
                  twin.candidates[0].plan == best.plan;
    best.binary = twin.cached ? twin.candidates[0].binary : "";
    best.step = nullptr;
    twin.candidates = {best};
    twin.declined = offers[i]->declined;
    to_build.push_back(&twin);
  }
  RETURN_IF_ERROR(BuildBest(std::move(to_build)).status());
  for (size_t i = 0; i < offers.size(); ++i) {
    if (!twins[i].candidates.empty()) *offers[i] = std::move(twins[i]);
  }
  return absl::OkStatus();
}

}  // namespace sednn
