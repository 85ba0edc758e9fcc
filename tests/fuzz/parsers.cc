#include "tests/fuzz/parsers.h"

#include <filesystem>
#include <random>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/serialization.h"
#include "dnn/compiler/tuning/cache_folder.h"
#include "dnn/host/host_engine.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/safetensors.h"
#include "dnn/io/text.h"
#include "hlo/pass.h"
#include "proto/tuning.pb.h"
#include "stream_executor/host/host_platform.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/status.h"
#include "tests/harness/planted_dnn.h"

namespace sednn {
namespace {

// It times nothing, so no size makes it slow.
const Target& Host() {
  static const Target& target = *new Target(host::MakeHostTarget(
      *host::GetHostPlatform().ExecutorForDevice(0).value()));
  return target;
}

absl::Status ReadAnyGraph(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Graph graph, ReadGraph(bytes));
  for (const auto write : {ToText, ToBinary}) {
    const absl::StatusOr<Graph> again = ReadGraph(write(graph));
    CHECK_OK(again) << ToText(graph);
    CHECK_EQ(again->Fingerprint(), graph.Fingerprint()) << ToText(graph);
  }
  // A decomposition may pass a limit that the graph keeps.
  const absl::Status compiled =
      Compile(Host(), graph, {.cache_directory = ""}).status();
  CHECK(compiled.ok() ||
        absl::StrContains(compiled.message(), "past the limit"))
      << compiled << "\n"
      << ToText(graph);
  return absl::OkStatus();
}

absl::Status ReadSafetensors(std::string_view bytes) {
  ASSIGN_OR_RETURN(const Safetensors file,
                   Safetensors::Parse(MappedFile(std::string(bytes))));
  for (const char* name : {"a", "b"}) {
    for (const DType dtype : {kF32, kF8E4M3, kI8, kI64, kBool}) {
      for (const Dims& dims : {Dims{}, Dims{0}, Dims{2, 3}}) {
        const TensorType type = {dtype, dims};
        const absl::StatusOr<Tensor> tensor =
            file.Read({.name = name, .type = type});
        CHECK(!tensor.ok() ||
              std::ssize(tensor->ToDoubles()) == type.elements());
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ReadGraphConvolution(std::string_view bytes) {
  const auto data =
      dnn::BatchDescriptor(1).set_count(1).set_feature_map_count(2).set_width(
          3);
  const auto filter = dnn::FilterDescriptor(1)
                          .set_output_feature_map_count(2)
                          .set_input_feature_map_count(2)
                          .set_input_filter_width(1);
  ASSIGN_OR_RETURN(const Graph graph,
                   dnn::GraphConvProblem{
                       dnn::ConvolutionKind::FORWARD_GRAPH,
                       dnn::DataType::kHalf, dnn::DataType::kHalf, data, filter,
                       data, dnn::ConvolutionDescriptor(1), std::string(bytes)}
                       .ToGraph());
  CHECK_OK(Compile(Host(), graph, {.cache_directory = ""}));
  return absl::OkStatus();
}

// The pass must be able to read what it writes.
absl::Status TransformAnyModule(std::string_view bytes) {
  static const PlantedDnn& dnn = *new PlantedDnn({});
  const hlo::PassOptions options = {
      {.tuning = Tuning::kOff, .cache_directory = ""}, /*take_all=*/true};
  ASSIGN_OR_RETURN(const hlo::PassResult result,
                   hlo::RunPass(dnn, bytes, options));
  CHECK(!result.Explain(/*plans=*/true).empty());
  if (result.module) CHECK_OK(hlo::RunPass(dnn, *result.module, options));
  return absl::OkStatus();
}

// These two take what lies behind the checksum, which no mutation would pass.

absl::Status LoadAnyExecutable(std::string_view bytes) {
  ASSIGN_OR_RETURN(
      const Executable loaded,
      LoadExecutable(Host(), Seal("SEDNNEXE", bytes), {.cache_directory = ""}));
  CHECK(!loaded.Explain().empty() && !ToDot(loaded.pieces()).empty());
  CHECK_OK(LoadExecutable(Host(), loaded.Serialize(), {.strict = true}));
  return absl::OkStatus();
}

// As an export, and as the entry that a compilation finds.
absl::Status ReadAnyCache(std::string_view bytes) {
  static const PlantedDnn& dnn = *new PlantedDnn({kQuick, kCompiles});
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      absl::StrCat("sednn-", std::random_device()());
  const CacheFolder folder(path.string());
  const Graph graph = ParseGraph(kNegation).value();
  const CompileOptions options = {.tuning = Tuning::kOff,
                                  .cache_directory = path.string(),
                                  .engines = {"planted"}};
  static const std::string& key = *new std::string([&] {
    CHECK_OK(PlantedDnn({kCompiles}).Compile(graph, options));
    return folder.List()->at(0).key;
  }());

  const absl::Status imported = folder.Import(bytes).status();
  TuningEntryProto own_key;  // Of two fields with one number, the last counts.
  own_key.set_key(key);
  std::filesystem::create_directories(path);
  CHECK_OK(WriteFile(
      absl::StrCat(path.string(), "/", StableHash(key), ".tuning"),
      Seal("SEDNNTUN", absl::StrCat(bytes, own_key.SerializeAsString()))));
  const absl::StatusOr<Executable> executable = dnn.Compile(graph, options);
  CHECK(executable.ok() ? !executable->Explain().empty()
                        : IsDecline(executable.status()))
      << executable.status();
  CHECK_OK(
      folder.Import(folder.Export(/*as_text=*/bytes.size() % 2 == 0).value()));
  std::filesystem::remove_all(path);
  return executable.ok() && executable->cache_hits() > 0 ? absl::OkStatus()
                                                         : imported;
}

}  // namespace

const std::map<std::string, absl::Status (*)(std::string_view)>&
FuzzedParsers() {
  static const auto& parsers =
      *new std::map<std::string, absl::Status (*)(std::string_view)>{
          {"graph", ReadAnyGraph},
          {"safetensors", ReadSafetensors},
          {"executable", LoadAnyExecutable},
          {"cache", ReadAnyCache},
          {"convolution", ReadGraphConvolution},
          {"module", TransformAnyModule}};
  return parsers;
}

}  // namespace sednn
