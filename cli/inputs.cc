#include "cli/inputs.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "cli/job.h"
#include "dnn/io/safetensors.h"
#include "dnn/reference/random_inputs.h"
#include "support/status.h"

namespace sednn::cli {

absl::StatusOr<Inputs> GatherInputs(const Graph& graph,
                                    const std::vector<std::string>& paths) {
  const std::vector<Port>& ports = graph.inputs();
  Inputs inputs = {std::vector<Tensor>(ports.size())};
  std::vector<std::string> sources(ports.size());
  bool has_weights = false;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(std::string contents, ReadInput(path));
    ASSIGN_OR_RETURN(
        const Safetensors file,
        WithContext(path, Safetensors::Parse(std::move(contents))));
    bool used = false;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!file.contains(ports[i].name)) continue;
      if (!sources[i].empty()) {
        return Invalid("tensor \"%s\" is in both %s and %s", ports[i].name,
                       sources[i], path);
      }
      ASSIGN_OR_RETURN(inputs.tensors[i],
                       WithContext(path, file.Read(ports[i])));
      sources[i] = path;
      used = true;
      has_weights |= ports[i].role == Role::kWeight;
    }
    if (!used && !ports.empty()) {
      return Invalid("%s: it holds none of the graph's inputs, such as \"%s\"",
                     path, ports.back().name);
    }
  }

  const RandomInputs random(graph);
  for (int i = 0; i < std::ssize(ports); ++i) {
    if (!sources[i].empty()) continue;
    if (has_weights && ports[i].role == Role::kWeight) {
      return Invalid("%s: weight \"%s\" is missing, though others are given",
                     absl::StrJoin(paths, ", "), ports[i].name);
    }
    inputs.tensors[i] = random.Make(i);
    inputs.random.push_back(ports[i].name);
  }
  return inputs;
}

}  // namespace sednn::cli
