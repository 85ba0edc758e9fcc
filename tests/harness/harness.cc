#include "tests/harness/harness.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>

#include "absl/strings/match.h"
#include "dnn/io/text.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "support/file.h"

namespace sednn {
namespace {

// The memory of the inputs that no output aliases, gaps included, by name.
absl::StatusOr<std::map<std::string, std::string>> ReadOnlyMemory(
    const Replay& replay) {
  const Graph& graph = replay.bound.graph();
  std::map<std::string, std::string> memory;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Port& port = graph.inputs()[i];
    if (port.role == Role::kScalar ||
        std::ranges::count(graph.outputs(), i, &Port::aliases) > 0)
      continue;
    std::string& bytes = memory[port.name];
    bytes.resize(port.bytes());
    RETURN_IF_ERROR(replay.stream->Memcpy(
        bytes.data(), replay.buffers.address(i), bytes.size()));
    RETURN_IF_ERROR(replay.stream->BlockHostUntilDone());
  }
  return memory;
}

}  // namespace

testing::AssertionResult HasError(const absl::Status& status,
                                  absl::StatusCode code,
                                  std::string_view text) {
  if (status.code() == code && absl::StrContains(status.message(), text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "got " << status << ", not " << code << " with \"" << text << "\"";
}

Graph Parse(std::string_view text) {
  const absl::StatusOr<Graph> graph = ParseGraph(text);
  EXPECT_OK(graph) << text;
  return graph.value_or(Graph());
}

Graph Example(std::string_view name) {
  const auto text = ReadFile(absl::StrCat("examples/", name, ".graph"));
  EXPECT_OK(text);
  return Parse(text.value_or(""));
}

CompileOptions ByRule(std::vector<std::string> engines) {
  return {.tuning = Tuning::kOff,
          .cache_directory = "",
          .engines = std::move(engines)};
}

std::string FreshDirectory() {
  std::string path =
      absl::StrCat(testing::TempDir(), "/sednn-", std::random_device()());
  std::filesystem::create_directories(path);
  return path;
}

absl::Status CompareOutputs(const Executable& executable,
                            const std::vector<Tensor>& got,
                            const std::vector<Tensor>& want,
                            Conditions conditions) {
  const Graph& graph = executable.graph();
  std::vector<Tolerance> tolerances = Tolerances(graph, executable.uses_tf32());
  for (size_t i = 0; i < want.size(); ++i) {
    tolerances[i].relative *= conditions.condition_number;
    RETURN_IF_ERROR(
        WithContext(graph.outputs()[i].name,
                    Difference(got[i], want[i])
                        .Check(tolerances[i], conditions.magnitude)));
  }
  return absl::OkStatus();
}

absl::Status CheckExecutable(const Executable& executable, Stream& stream,
                             const std::vector<Tensor>& inputs,
                             const std::vector<Tensor>& want,
                             Conditions conditions) {
  for (const auto run : {&Replay::RunDirectly, &Replay::Submit}) {
    ASSIGN_OR_RETURN(
        const Replay replay,
        Replay::Create(executable, stream, inputs, conditions.alignment));
    ASSIGN_OR_RETURN(const auto before, ReadOnlyMemory(replay));
    ASSIGN_OR_RETURN(const std::vector<Tensor> got, (replay.*run)());
    ASSIGN_OR_RETURN(const auto after, ReadOnlyMemory(replay));
    for (const auto& [name, bytes] : before) {
      if (after.at(name) != bytes)
        return absl::DataLossError(
            absl::StrCat("input ", name, " was written"));
    }
    RETURN_IF_ERROR(
        WithContext(run == &Replay::Submit ? "replay" : "direct run",
                    CompareOutputs(executable, got, want, conditions)));
  }
  return absl::OkStatus();
}

absl::Status CheckAgainstReference(const Executable& executable, Stream& stream,
                                   Conditions conditions) {
  const std::vector<Tensor> inputs = RandomInputs(executable.graph()).MakeAll();
  ASSIGN_OR_RETURN(const auto want, EvaluateInF64(executable.graph(), inputs));
  return CheckExecutable(executable, stream, inputs, want, conditions);
}

}  // namespace sednn
