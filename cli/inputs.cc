#include "cli/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <regex>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "cli/job.h"
#include "dnn/graph/strides.h"
#include "dnn/io/checkpoint.h"
#include "dnn/reference/random_inputs.h"
#include "support/status.h"

namespace sednn::cli {

namespace {

// What the device will see. It differs where strides make elements overlap.
Tensor AsLaidOut(const Port& port, Tensor tensor) {
  if (ValidateStrides(port.type, port.strides, /*written=*/true).ok())
    return tensor;
  std::vector<std::byte> memory(port.bytes());
  const TensorView laid_out = {port.type, port.strides, memory.data()};
  CopyElements(tensor.view(), laid_out);
  return {laid_out, port.type.dtype};
}

using Places = std::vector<std::optional<Checkpoint::Place>>;  // By input.

// The same for all shards of one checkpoint, such as
// "model-00001-of-00002.safetensors". Any other file is a set of its own.
std::string ShardSetOf(const std::string& path) {
  return std::regex_replace(path, std::regex("[0-9]+(-of-[0-9]+[^/]*)$"), "$1");
}

absl::Status CheckAllFilesServe(const std::vector<std::string>& paths,
                                const std::vector<Port>& ports,
                                const Places& places) {
  std::set<int> used;
  for (const auto& place : places) {
    if (place) used.insert(place->source);
  }
  std::set<std::string> sets;
  for (const int source : used) sets.insert(ShardSetOf(paths[source]));
  for (const std::string& path : paths) {
    if (ports.empty() || sets.contains(ShardSetOf(path))) continue;
    return Invalid("%s: it holds none of the graph's inputs, such as \"%s\"",
                   path, ports.back().name);
  }
  return absl::OkStatus();
}

// A tensor of the port's dims whose name differs by a prefix, such as "model.".
std::optional<std::string> Namesake(const Port& port,
                                    const std::set<std::string>& unused,
                                    const Checkpoint& checkpoint) {
  const std::string ending = absl::StrCat(".", port.name);
  for (const std::string& name : unused) {
    if ((name.ends_with(ending) || port.name.ends_with("." + name)) &&
        checkpoint.HasDims(name, port.type.dims))
      return name;
  }
  return std::nullopt;
}

// Refuses to draw what the files were meant to give.
absl::Status CheckNoneIsMissing(const Flags& flags,
                                const std::vector<Port>& ports,
                                const Places& places,
                                const Checkpoint& checkpoint) {
  if (flags.inputs.empty()) return absl::OkStatus();
  const std::vector<std::string> names = checkpoint.names();
  std::set<std::string> unused(names.begin(), names.end());
  for (const auto& place : places) {
    if (place) unused.erase(place->name);
  }
  const std::string files = absl::StrJoin(flags.inputs, ", ");
  for (size_t i = 0; i < ports.size(); ++i) {
    const bool is_weight = ports[i].role == Role::kWeight;
    if (places[i] || (is_weight && flags.random_weights)) continue;
    if (const auto namesake = Namesake(ports[i], unused, checkpoint)) {
      return Invalid("%s: %s \"%s\" is missing, but \"%s\" is there and unused",
                     files, is_weight ? "weight" : "input", ports[i].name,
                     *namesake);
    }
    if (is_weight) {
      return Invalid(
          "%s: weight \"%s\" is missing; give it, or ask for --random-weights",
          files, ports[i].name);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Inputs> Gather(const Graph& graph, const Flags& flags) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(flags.inputs));
  const std::vector<Port>& ports = graph.inputs();
  Places places;
  for (const Port& port : ports) {
    ASSIGN_OR_RETURN(places.emplace_back(), checkpoint.Find(port));
  }
  RETURN_IF_ERROR(CheckAllFilesServe(flags.inputs, ports, places));
  RETURN_IF_ERROR(CheckNoneIsMissing(flags, ports, places, checkpoint));

  Inputs inputs = {.files = checkpoint.paths()};
  const RandomInputs random(graph);
  for (int i = 0; i < std::ssize(ports); ++i) {
    const Port& port = ports[i];
    const std::optional<Checkpoint::Place>& place = places[i];
    if (!place) {
      inputs.tensors.push_back(AsLaidOut(port, random.Make(i)));
      inputs.random.push_back(port.name);
      continue;
    }
    ASSIGN_OR_RETURN(Tensor tensor, checkpoint.Read(*place, port));
    if (!std::ranges::equal(AsLaidOut(port, tensor).bytes(), tensor.bytes())) {
      return Invalid(
          "%s: tensor \"%s\" has different values where its strides %s share "
          "an address",
          flags.inputs[place->source], port.name, ToString(port.strides));
    }
    inputs.tensors.push_back(std::move(tensor));
  }
  return inputs;
}

// Reading a page of a mapped file that is no longer there raises SIGBUS.
void ReportCutFile(int) {
  constexpr std::string_view kMessage =
      "sednn: a file of --inputs was cut short, or failed, while it was read\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kBadInput);
}

}  // namespace

absl::StatusOr<Inputs> GatherInputs(const Graph& graph, const Flags& flags) {
  const absl::Cleanup restore = [before = std::signal(SIGBUS, ReportCutFile)] {
    std::signal(SIGBUS, before);
  };
  absl::StatusOr<Inputs> inputs = Gather(graph, flags);
  RETURN_IF_ERROR(AsBadInput(inputs.status()));
  return inputs;
}

}  // namespace sednn::cli
