#include "cli/job.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "dnn/compiler/program/serialization.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/limits.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {
namespace {

void ShowProgress(int done, int total) {
  std::cerr << "\r\x1b[K";
  if (done < total)
    std::cerr << "Tuning: " << done << " of " << total << " pieces";
}

// Those that are not given keep their examples.
absl::StatusOr<SizeValues> SizesOf(const Graph& graph, const Flags& flags) {
  SizeValues sizes;
  for (const std::string& flag : flags.sizes) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(flag, absl::MaxSplits('=', 1));
    int64_t value = 0;
    if (!absl::SimpleAtoi(parts.second, &value))
      return Invalid("--size needs NAME=N, got \"%s\"", flag);
    if (!sizes.emplace(parts.first, value).second)
      return Invalid("--size gives \"%s\" twice", parts.first);
  }
  for (const NamedSize& size : graph.sizing().named)
    sizes.emplace(size.name, graph.sizing().values.at(size.name));
  return sizes;
}

}  // namespace

absl::Status AsBadInput(const absl::Status& status) {
  return status.ok() ? status : absl::InvalidArgumentError(status.message());
}

absl::StatusOr<std::string> ReadInput(const std::string& path,
                                      SizeLimit limit) {
  absl::StatusOr<std::string> contents = ReadFile(path, limit);
  RETURN_IF_ERROR(AsBadInput(contents.status()));
  return contents;
}

absl::StatusOr<Job> Job::Open(const Flags& flags, Tuning default_tuning) {
  Job job;
  ASSIGN_OR_RETURN(const std::string contents,
                   ReadInput(flags.graph, [](std::string_view start) {
                     return LooksLikeExecutable(start) ? kMaxProtoBytes
                                                       : kMaxGraphBytes;
                   }));
  const bool compiled = LooksLikeExecutable(contents);
  if (!compiled) {
    ASSIGN_OR_RETURN(job.graph_, WithContext(flags.graph, ReadGraph(contents)));
  } else if (flags.tuning || flags.deterministic ||
             flags.strict_numerics.has_value() || flags.no_tf32 ||
             flags.require_cached) {
    return Invalid(
        "%s is compiled already, so --tune, --deterministic, "
        "--[no-]strict-numerics, --no-tf32 and --require-cached do not apply",
        flags.graph);
  }
  ASSIGN_OR_RETURN(job.device_, Device::Open(flags.device));
  job.guard_.Protect(flags.graph, "the graph");
  if (job.device_.described) job.guard_.Protect(flags.device, "the device");
  if (flags.tuning.value_or(Tuning::kOff) != Tuning::kOff &&
      (flags.deterministic || job.device_.described)) {
    return Invalid("--tune needs a real device, and excludes --deterministic");
  }
  job.options_ = {.tuning = flags.tuning.value_or(default_tuning),
                  .deterministic = flags.deterministic,
                  .allow_tf32 = !flags.no_tf32,
                  .strict = flags.strict,
                  .strict_numerics = flags.strict_numerics.value_or(true),
                  .cache_directory = flags.cache,
                  .require_cached = flags.require_cached};
  if (isatty(STDERR_FILENO) != 0) job.options_.progress = ShowProgress;
  if (!compiled) return std::move(job).WithSizes(flags);

  const absl::Time start = absl::Now();
  const absl::StatusOr<Executable> loaded = WithContext(
      flags.graph,
      job.device_.dnn->Load(contents, {.strict = flags.strict,
                                       .may_grow_workspace = true,
                                       .cache_directory = flags.cache}));
  if (absl::IsFailedPrecondition(loaded.status())) {
    return AsBadInput(loaded.status());
  }
  RETURN_IF_ERROR(loaded.status());
  job.compile_seconds_ = absl::ToDoubleSeconds(absl::Now() - start);
  job.graph_ = loaded->graph();
  job.loaded_ = *loaded;
  return std::move(job).WithSizes(flags);
}

absl::StatusOr<Job> Job::WithSizes(const Flags& flags) && {
  declared_ = graph_;
  if (flags.sizes.empty()) return std::move(*this);
  ASSIGN_OR_RETURN(sizes_, SizesOf(declared_, flags));
  ASSIGN_OR_RETURN(graph_, AtSizes(declared_, sizes_));
  return std::move(*this);
}

absl::StatusOr<Executable> Job::Compile() {
  const absl::Time start = absl::Now();
  absl::StatusOr<Executable> executable =
      loaded_ ? *loaded_ : device_.dnn->Compile(declared_, options_);
  if (executable.ok() && !sizes_.empty()) executable = executable->At(sizes_);
  compile_seconds_ += absl::ToDoubleSeconds(absl::Now() - start);
  return executable;
}

std::vector<std::string> Job::Notes(const Executable& executable) const {
  std::vector<std::string> notes = device_.notes;
  if (!executable.why_recompiled().empty())
    notes.push_back(
        absl::StrCat("Compiled again: ", executable.why_recompiled(), "."));
  return notes;
}

Json Job::Summary(const Executable& executable) const {
  return {{"device", device_.label},
          {"notes", Notes(executable)},
          {"decomposed", executable.notes()},
          {"compile_seconds", compile_seconds_},
          {"candidates_timed", executable.candidates_timed()},
          {"cache_hits", executable.cache_hits()},
          {"workspace_bytes", executable.workspace_size()}};
}

std::string Job::SummaryText(const Executable& executable) const {
  std::string text = absl::StrFormat(
      "%s for %s in %.2f s: %d candidates timed, %d cache hits, %.1f MiB of "
      "workspace.\n",
      loaded_ ? "Loaded" : "Compiled", device_.label, compile_seconds_,
      executable.candidates_timed(), executable.cache_hits(),
      static_cast<double>(executable.workspace_size()) / (1 << 20));
  for (const std::string& note : Notes(executable))
    absl::StrAppend(&text, note, "\n");
  return text;
}

Json ToJson(const std::vector<PieceReport>& pieces) {
  Json list = Json::array();
  for (const PieceReport& piece : pieces) {
    Json time;
    if (piece.microseconds) time = *piece.microseconds;
    Json declined = Json::array();
    for (const auto& [engine, reason] : piece.declined) {
      declined.push_back({{"engine", engine}, {"reason", reason}});
    }
    list.push_back({{"name", piece.name},
                    {"ops", piece.ops},
                    {"engine", piece.plan.engine},
                    {"plan", piece.plan.ToString()},
                    {"checked", piece.checked},
                    {"fallback", piece.plan.fallback},
                    {"workspace_bytes", piece.workspace_size},
                    {"at_bind", piece.at_bind},
                    {"microseconds", time},
                    {"roofline_microseconds", piece.roofline_microseconds},
                    {"declined", std::move(declined)}});
  }
  return list;
}

std::string ToText(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void Print(const Json& json) { std::cout << ToText(json); }

}  // namespace sednn::cli
