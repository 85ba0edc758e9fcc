// `sednn run`: compile, tune, record, replay, and report.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/step_dump.h"
#include "dnn/compiler/target.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/io/safetensors.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/reference.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {
namespace {

// The reference does about 10^9 operations a second.
constexpr double kQuickForReference = 1e10;
constexpr double kLimitOfReference = 1e12;

double ReferenceOperations(const Graph& graph) {
  constexpr double kPerElement = 30;
  double operations = 0;
  for (const Node& node : graph.nodes()) {
    const Types results = graph.types(node.results);
    operations += node.op.Flops(graph.types(node.operands), results) +
                  kPerElement * static_cast<double>(results[0].elements());
  }
  return operations;
}

struct Verdict {
  std::string against;
  double error = 0;  // The largest relative L2 error of any output.
  absl::Status status;
};

absl::StatusOr<Verdict> Check(const Job& job, const Executable& executable,
                              Stream& stream, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& outputs) {
  const Engine* checker = job.device().dnn->target().checker;
  Verdict verdict;
  std::vector<Tensor> expected;
  if (checker != nullptr &&
      ReferenceOperations(job.graph()) > kQuickForReference) {
    verdict.against = "the plain kernels";
    const CompileOptions options = {
        .tuning = Tuning::kOff,
        .cache_directory = job.options().cache_directory,
        .engines = {std::string(checker->name())}};
    ASSIGN_OR_RETURN(const Executable plain,
                     job.device().dnn->Compile(job.graph(), options));
    ASSIGN_OR_RETURN(const Replay replay,
                     Replay::Create(plain, stream, inputs));
    ASSIGN_OR_RETURN(expected, replay.Submit());
  } else {
    verdict.against = "the f64 reference";
    ASSIGN_OR_RETURN(expected, EvaluateInF64(job.graph(), inputs));
  }
  const std::vector<Tolerance> tolerances =
      Tolerances(job.graph(), executable.uses_tf32());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Difference difference(outputs[i], expected[i]);
    verdict.error = std::max(verdict.error, difference.relative_l2());
    verdict.status.Update(WithContext(
        absl::StrFormat("output \"%s\" differs from %s by more than a "
                        "well-conditioned graph would",
                        job.graph().outputs()[i].name, verdict.against),
        difference.Check(tolerances[i])));
  }
  return verdict;
}

absl::Status SaveOutputs(const std::string& path, const Graph& graph,
                         const std::vector<Tensor>& outputs) {
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = graph.outputs()[i].name;
    if (name == "__metadata__")
      return Invalid("a safetensors file cannot hold an output named %s", name);
    named[name] = outputs[i];
  }
  return AsBadInput(WriteFile(path, ToSafetensors(named)));
}

std::string ListRandom(const std::vector<std::string>& names) {
  constexpr size_t kShown = 8;
  if (names.empty()) return "";
  return absl::StrCat(
      "Random data stands for ",
      absl::StrJoin(absl::MakeConstSpan(names).subspan(0, kShown), ", "),
      names.size() > kShown
          ? absl::StrCat(" and ", names.size() - kShown, " more")
          : "",
      ".\n");
}

absl::Status CheckFits(const Graph& graph, const DeviceDescription& device) {
  for (const Port& port : graph.ports()) {
    if (std::max(port.bytes(), port.type.bytes()) > device.memory_size) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "\"%s\" is %v, which is more than the %d GiB of %s", port.name,
          port.type, device.memory_size >> 30, device.name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(Job job, Job::Open(flags, Tuning::kDefault));
  const Target& target = job.device().dnn->target();
  if (target.executor == nullptr) {
    return Invalid("a described GPU cannot run; use explain or compile");
  }
  if (const double operations = ReferenceOperations(job.graph());
      flags.check && target.checker == nullptr &&
      operations > kLimitOfReference) {
    return Invalid(
        "--check on the CPU has only the f64 reference, and this graph's %.1g "
        "operations are past its limit of %g",
        operations, kLimitOfReference);
  }
  RETURN_IF_ERROR(CheckFits(job.graph(), target.device));
  ASSIGN_OR_RETURN(const Inputs inputs, GatherInputs(job.graph(), flags));
  for (const std::string& path : inputs.files)
    job.guard().Protect(path, "the input");
  RETURN_IF_ERROR(job.guard().Claim(flags.output));
  RETURN_IF_ERROR(job.guard().Claim(flags.trace));
  ASSIGN_OR_RETURN(const Executable executable, job.Compile());

  ASSIGN_OR_RETURN(const auto stream, target.executor->CreateStream());
  // Up to the replay whose outputs are taken.
  const auto start = [&]() -> absl::StatusOr<Replay> {
    ASSIGN_OR_RETURN(Replay replay,
                     Replay::Create(executable, *stream, inputs.tensors));
    for (int step = 1; step < flags.steps; ++step)
      RETURN_IF_ERROR(replay.commands->Submit(*stream));
    return replay;
  };
  std::optional<FirstNan> first_nan;
  if (!flags.dump.empty()) {
    ASSIGN_OR_RETURN(const Replay dumped, start());
    ASSIGN_OR_RETURN(first_nan, DumpSteps(dumped, flags.dump, job.guard()));
  }
  ASSIGN_OR_RETURN(const Replay replay, start());
  // Taken now: the replays that are timed go on updating aliased inputs.
  ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, replay.Submit());
  if (!flags.output.empty()) {
    RETURN_IF_ERROR(SaveOutputs(flags.output, job.graph(), outputs));
  }
  ASSIGN_OR_RETURN(const double microseconds, replay.Microseconds());
  ASSIGN_OR_RETURN(const std::vector<PieceReport> pieces,
                   replay.bound.Profile(*stream, replay.buffers.operands(),
                                        replay.workspace.address()));

  Json json = job.Summary(executable);
  json["replay_microseconds"] = microseconds;
  json["random_inputs"] = inputs.random;
  json["pieces"] = ToJson(pieces);
  std::string text = absl::StrCat(
      FormatPieces(pieces, /*reasons=*/false), "\n",
      job.SummaryText(executable), ListRandom(inputs.random),
      absl::StrFormat("One replay takes %.1f us.\n", microseconds));
  if (!flags.trace.empty())
    RETURN_IF_ERROR(
        AsBadInput(WriteFile(flags.trace, ToText(ToTrace(pieces)))));
  if (first_nan) {
    const std::string& name = pieces[first_nan->piece].name;
    json["first_nan"] = {{"piece", first_nan->piece},
                         {"name", name},
                         {"inherited", first_nan->inherited}};
    absl::StrAppendFormat(&text,
                          "Step %d, \"%s\", is the first to give a NaN%s.\n",
                          first_nan->piece, name,
                          first_nan->inherited ? ", and it reads one" : "");
  } else if (!flags.dump.empty()) {
    json["first_nan"] = nullptr;
    text += "No step gives a NaN.\n";
  }
  Verdict verdict;
  if (flags.check) {
    ASSIGN_OR_RETURN(verdict,
                     Check(job, executable, *stream, inputs.tensors, outputs));
    json["check"] = {{"passed", verdict.status.ok()},
                     {"against", verdict.against},
                     {"relative_error", verdict.error}};
    absl::StrAppendFormat(
        &text, "Check against %s: %s, relative error %.2g.\n", verdict.against,
        verdict.status.ok() ? "passed" : "FAILED", verdict.error);
  }
  if (flags.json) {
    Print(json);
  } else {
    std::cout << text;
  }
  return verdict.status;
}

}  // namespace sednn::cli
