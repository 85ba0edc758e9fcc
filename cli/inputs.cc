#include "cli/inputs.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "cli/job.h"
#include "dnn/graph/strides.h"
#include "dnn/io/limits.h"
#include "dnn/io/safetensors.h"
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

}  // namespace

absl::StatusOr<Inputs> GatherInputs(const Graph& graph,
                                    const std::vector<std::string>& paths) {
  const std::vector<Port>& ports = graph.inputs();
  Inputs inputs = {std::vector<Tensor>(ports.size())};
  std::vector<std::string> sources(ports.size());
  bool has_weights = false;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(
        std::string contents, ReadInput(path, [](std::string_view start) {
          return LooksLikeSafetensors(start) ? kMaxSafetensorsBytes
                                             : kMaxSafetensorsHeaderBytes;
        }));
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
      if (!std::ranges::equal(AsLaidOut(ports[i], inputs.tensors[i]).bytes(),
                              inputs.tensors[i].bytes())) {
        return Invalid(
            "%s: tensor \"%s\" has different values where its strides %s share "
            "an address",
            path, ports[i].name, ToString(ports[i].strides));
      }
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
    inputs.tensors[i] = AsLaidOut(ports[i], random.Make(i));
    inputs.random.push_back(ports[i].name);
  }
  return inputs;
}

}  // namespace sednn::cli
