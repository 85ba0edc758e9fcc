#include "cli/step_dump.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "dnn/io/safetensors.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {
namespace {

bool HasNan(const Tensor& tensor) {
  return std::ranges::any_of(tensor.ToDoubles(),
                             [](double x) { return std::isnan(x); });
}

}  // namespace

Json ToTrace(const std::vector<PieceReport>& pieces) {
  const Json details = ToJson(pieces);
  Json events = Json::array();
  double start = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const PieceReport& piece = pieces[i];
    if (!piece.microseconds || piece.at_bind) continue;
    events.push_back({{"name", piece.name},
                      {"cat", piece.plan.engine},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start},
                      {"dur", *piece.microseconds},
                      {"args", details[i]}});
    start += *piece.microseconds;
  }
  return {{"traceEvents", events}};
}

absl::StatusOr<std::optional<FirstNan>> DumpSteps(const Replay& replay,
                                                  const std::string& folder,
                                                  OverwriteGuard& guard) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Invalid("cannot create %s: %s", folder, error.message());
  const std::vector<PieceReport> pieces = replay.bound.pieces();
  std::vector<std::string> paths;
  for (const PieceReport& piece : pieces) {
    // A piece's name is the user's text, and so no part of a path.
    paths.push_back(absl::StrFormat("%s/%04d-%s.safetensors", folder,
                                    paths.size(), piece.ops[0]));
    RETURN_IF_ERROR(guard.Claim(paths.back()));
  }
  std::optional<FirstNan> first;
  const auto save = [&](const Executable::StepTensors& step) {
    if (!first && std::ranges::any_of(step.outputs, HasNan))
      first = {step.piece, std::ranges::any_of(step.inputs, HasNan)};
    std::map<std::string, Tensor> named;
    for (size_t i = 0; i < step.inputs.size(); ++i)
      named[absl::StrCat("input", i)] = step.inputs[i];
    for (size_t i = 0; i < step.outputs.size(); ++i)
      named[absl::StrCat("output", i)] = step.outputs[i];
    return AsBadInput(WriteFile(paths[step.piece], ToSafetensors(named)));
  };
  RETURN_IF_ERROR(replay.bound.Inspect(*replay.stream,
                                       replay.buffers.operands(),
                                       replay.workspace.address(), save));
  return first;
}

}  // namespace sednn::cli
