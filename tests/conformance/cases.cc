#include "tests/conformance/cases/cases.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "dnn/graph/strides.h"
#include "dnn/io/text.h"
#include "dnn/reference/random_inputs.h"
#include "support/status.h"

namespace sednn {
namespace {

const Cases& All() {
  static const Cases* const all = [] {
    auto* cases = new Cases;
    for (const auto add :
         {AddPointwise, AddShapes, AddReductions, AddNorms, AddMatmuls,
          AddConvolutions, AddPooling, AddAttention, AddQuantization, AddRandom,
          AddSequences, AddEmpty, AddKernels, AddNans, AddLines, AddRowLoops,
          AddFusedProducts, AddTiledConvolutions}) {
      add(*cases);
    }
    return cases;
  }();
  return *all;
}

std::string Lines(std::string_view text, std::string_view type) {
  return absl::StrReplaceAll(text, {{"$T", type}, {"; ", "\n"}});
}

}  // namespace

void Cases::Add(std::string_view name,
                const std::vector<std::string_view>& types,
                std::string_view required, std::string_view text,
                const Case::Data& data) {
  for (const std::string_view type : types) {
    cases.push_back({absl::StrCat(name, "_", type), std::string(required),
                     Lines(text, type), data});
    cases.back().strict_numerics = !absl::StrContains(required, ":lax");
  }
}

void Cases::AddSample(std::string_view name, std::string_view text) {
  samples.push_back({std::string(name), Lines(text, "$T")});
}

void Cases::AddGradient(std::string_view name, std::string_view text) {
  gradients.push_back({std::string(name), "", Lines(text, "f64")});
}

std::string ChannelsLast(const Dims& dims) {
  return absl::StrCat(" strides", ToString(ChannelsLastStrides(dims)));
}

std::string Image(std::string_view name, const Dims& dims) {
  return Inputs(name, absl::StrCat("$T", ToString(dims), ChannelsLast(dims)));
}

std::string Inputs(std::string_view names, std::string_view type) {
  std::string text;
  for (const std::string_view name : absl::StrSplit(names, ' ')) {
    absl::StrAppend(&text, "input ", name, ": ", type, "; ");
  }
  return text;
}

std::string Outputs(std::string_view names) {
  return absl::StrCat("output ",
                      absl::StrReplaceAll(names, {{" ", "; output "}}), "; ");
}

bool Case::Requires(std::string_view engine,
                    const DeviceDescription& device) const {
  const auto has = [&](std::string_view suffix) {
    return absl::StrContains(required, absl::StrCat(engine, suffix));
  };
  const std::vector<std::string_view> words =
      absl::StrSplit(required, absl::ByAnyChar(" ,:"));
  return std::ranges::count(words, engine) > 0 &&
         (engine != "hopper" || device.compute_capability == 90) &&
         (!has(":9.19") || device.dnn_version >= 91900) &&
         (!has(":sm90") || device.compute_capability >= 90) &&
         (!has(":sm100") || device.compute_capability >= 100);
}

absl::Status Case::CheckRunsOn(std::string_view engine,
                               const Executable& executable) const {
  const bool many = absl::StrContains(required, absl::StrCat(engine, ":many"));
  int pieces = 0;
  for (const PieceReport& piece : executable.pieces()) {
    const bool widens = piece.ops.back() == "pad" || piece.ops[0] == "iota" ||
                        piece.ops[0] == "gather";
    const bool repacks =
        piece.ops.back() == "identity" || (widens && engine != "fusion");
    if (piece.at_bind || repacks) continue;
    if (piece.plan.engine != engine || (++pieces > 1 && !many)) {
      return absl::UnknownError(absl::StrCat(
          engine, " does not run it whole:\n", executable.Explain()));
    }
  }
  return absl::OkStatus();
}

std::vector<Tensor> Case::Inputs(const Graph& graph) const {
  std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    if (data.contains(port.name))
      inputs[i] = Tensor(port.type, data.at(port.name));
  }
  return inputs;
}

absl::StatusOr<Graph> Sample::For(const TensorType& x, DType other) const {
  const auto size = [&](int axis) { return absl::StrCat(x.dims[axis]); };
  const std::string lines =
      absl::StrReplaceAll("input x: $T$D\n" + text, {{"$T", NameOf(x.dtype)},
                                                     {"$U", NameOf(other)},
                                                     {"$D", ToString(x.dims)},
                                                     {"$N", size(0)},
                                                     {"$C", size(1)},
                                                     {"$H", size(2)},
                                                     {"$W", size(3)}});
  const size_t call = lines.rfind('\n') + 1;
  const auto naming = [&](size_t count) {
    std::string names = "r0";
    std::string outputs = "\noutput r0";
    for (size_t i = 1; i < count; ++i) {
      absl::StrAppend(&names, ", r", i);
      absl::StrAppend(&outputs, "\noutput r", i);
    }
    return ParseGraph(absl::StrCat(lines.substr(0, call), names, " = ",
                                   lines.substr(call), outputs));
  };
  ASSIGN_OR_RETURN(const Graph first, naming(1));
  return naming(first.nodes().back().results.size());
}

const std::vector<Case>& AllCases() { return All().cases; }
const std::vector<Sample>& AllSamples() { return All().samples; }
const std::vector<Case>& AllGradients() { return All().gradients; }

}  // namespace sednn
