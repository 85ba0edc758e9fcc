#include "dnn/io/checkpoint.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "dnn/graph/builder.h"
#include "dnn/io/limits.h"
#include "nlohmann/json.hpp"
#include "support/status.h"

namespace sednn {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxIndexBytes = 128 << 20;

// transformers stores tied weights once, and does not say under which name.
// These are the endings of the names that it ties.
constexpr std::string_view kShared[] = {"shared.weight"};
constexpr std::string_view kEmbeddings[] = {
    "embed_tokens.weight", "wte.weight",           "word_embeddings.weight",
    "embed_in.weight",     "embeddings.weight",    "tok_embeddings.weight",
    "tokens_embed.weight", "word_embedding.weight"};
constexpr std::string_view kHeads[] = {
    "lm_head.weight",           "decoder.weight",
    "vocab_projector.weight",   "embed_out.weight",
    "output_projection.weight", "generator_lm_head.weight",
    "proj_out.weight",          "lm_loss.weight"};
constexpr std::string_view kDecoderBiases[] = {"decoder.bias"};

using Endings = absl::Span<const std::string_view>;

bool HasEnding(std::string_view name, Endings endings) {
  return std::ranges::any_of(endings, [name](std::string_view ending) {
    std::string_view rest = name;
    return absl::ConsumeSuffix(&rest, ending) &&
           (rest.empty() || rest.ends_with('.'));
  });
}

int64_t LimitOfPipe(std::string_view start) {
  return LooksLikeSafetensors(start) ? kMaxSafetensorsBytes : kMaxIndexBytes;
}

bool LooksLikeJson(std::string_view start) {
  return !LooksLikeSafetensors(start) &&
         absl::StripLeadingAsciiWhitespace(
             absl::StripPrefix(start, "\xEF\xBB\xBF"))
             .starts_with('{');
}

// It follows no link: the Hugging Face cache links each name to a blob that
// lies elsewhere.
std::string Beside(const std::string& path, const std::string& name) {
  return std::filesystem::path(path).parent_path() / name;
}

absl::StatusOr<Safetensors> OpenShard(const std::string& path) {
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path, LimitOfPipe));
  return WithContext(path, Safetensors::Parse(std::move(file)));
}

// Unset if that is no configuration of transformers, which leaves the key out
// when it is true.
std::optional<bool> TiesHead(const std::string& path) {
  const Json config =
      Json::parse(ReadFile(path, LimitOfPipe).value_or(""), nullptr,
                  /*allow_exceptions=*/false);
  for (const char* key :
       {"/tie_word_embeddings", "/text_config/tie_word_embeddings"}) {
    if (const Json::json_pointer at(key); config.contains(at))
      return config[at] == true;
  }
  if (config.contains("model_type")) return true;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(
    const std::vector<std::string>& paths) {
  Checkpoint checkpoint;
  for (int i = 0; i < std::ssize(paths); ++i)
    RETURN_IF_ERROR(checkpoint.AddSource(i, paths[i]));
  return checkpoint;
}

absl::Status Checkpoint::AddSource(int source, const std::string& path) {
  constexpr uint64_t kStartBytes = 4096;
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path, LimitOfPipe));
  bool is_index = false;
  RETURN_IF_ERROR(
      WithContext(path, file.View(0, std::min(file.size(), kStartBytes),
                                  [&](std::string_view start) {
                                    is_index = LooksLikeJson(start);
                                    return absl::OkStatus();
                                  })));
  if (is_index) {
    if (file.size() > kMaxIndexBytes) {
      return Invalid("%s: it is past the limit of %d bytes for an index", path,
                     kMaxIndexBytes);
    }
    return WithContext(path,
                       file.View(0, file.size(), [&](std::string_view text) {
                         return AddIndex(source, path, text);
                       }));
  }
  ASSIGN_OR_RETURN(Safetensors tensors,
                   WithContext(path, Safetensors::Parse(std::move(file))));
  const std::vector<std::string> names = tensors.names();
  const int added = AddFile(path, std::move(tensors));
  for (const std::string& name : names)
    places_.emplace(name, Place{source, added, name});
  return absl::OkStatus();
}

absl::Status Checkpoint::AddIndex(int source, const std::string& path,
                                  std::string_view text) {
  const Json index = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (index.is_discarded()) return Invalid("it is not valid JSON");
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    return Invalid("it is JSON, but has no \"weight_map\" as an index has");
  paths_.push_back(path);
  std::map<std::string, int> shards;
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string())
      return Invalid("%s needs the name of a file", Describe("tensor", name));
    const auto [known, is_new] = shards.try_emplace(shard.get<std::string>());
    if (is_new) {
      const std::string shard_path = Beside(path, known->first);
      known->second = AddFile(shard_path, OpenShard(shard_path));
    }
    // Some indices also list the tied weights that their shard leaves out.
    const auto& tensors = files_[known->second].tensors;
    if (tensors.ok() && tensors->DimsOf(name) == nullptr &&
        tensors->metadata().contains(name))
      continue;
    places_.emplace(name, Place{source, known->second, name});
  }
  if (const auto metadata = index.find("metadata"); metadata != index.end()) {
    for (const auto& [name, twin] : metadata->items()) {
      if (twin.is_string()) twins_.emplace(name, twin.get<std::string>());
    }
  }
  return absl::OkStatus();
}

int Checkpoint::AddFile(const std::string& path,
                        absl::StatusOr<Safetensors> tensors) {
  if (tensors.ok())
    twins_.insert(tensors->metadata().begin(), tensors->metadata().end());
  paths_.push_back(path);
  std::optional<bool> ties_head;
  const std::string config = Beside(path, "config.json");
  if (std::error_code absent; std::filesystem::is_regular_file(config, absent))
    ties_head = TiesHead(config);
  if (ties_head) paths_.push_back(config);
  files_.push_back({path, std::move(tensors), ties_head});
  return static_cast<int>(files_.size()) - 1;
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  names.reserve(places_.size());
  for (const auto& [name, place] : places_) names.push_back(name);
  return names;
}

bool Checkpoint::HasDims(const std::string& name, const Dims& dims) const {
  const auto found = places_.find(name);
  if (found == places_.end()) return false;
  const auto& tensors = files_[found->second.file].tensors;
  const Dims* const stored = tensors.ok() ? tensors->DimsOf(name) : nullptr;
  return stored != nullptr && *stored == dims;
}

std::optional<std::string> Checkpoint::TwinByConvention(
    const Port& port) const {
  const bool is_head = HasEnding(port.name, kHeads);
  const bool is_embedding = HasEnding(port.name, kEmbeddings);
  std::vector<std::string> twins;
  const auto look_among = [&](Endings endings, bool needs_tied_head) {
    if (!twins.empty()) return;
    for (const auto& [name, place] : places_) {
      const std::optional<bool> ties_head = files_[place.file].ties_head;
      if (ties_head && (*ties_head || !needs_tied_head) &&
          HasEnding(name, endings) && HasDims(name, port.type.dims))
        twins.push_back(name);
    }
  };
  // An encoder and a decoder share their embedding whatever the head does.
  if (is_head || is_embedding) look_among(kShared, is_head);
  if (is_head) look_among(kEmbeddings, true);
  if (is_embedding) look_among(kHeads, true);
  if (HasEnding(port.name, kDecoderBiases)) {  // Tied to its parent's bias.
    const std::string bias =
        absl::StrCat(absl::StripSuffix(port.name, kDecoderBiases[0]), "bias");
    if (places_.contains(bias)) look_among({bias}, true);
  }
  if (twins.size() != 1) return std::nullopt;
  return twins[0];
}

absl::StatusOr<std::optional<Checkpoint::Place>> Checkpoint::Find(
    const Port& port) const {
  std::string name = port.name;
  if (!places_.contains(name)) {
    const auto twin = twins_.find(name);
    name = twin != twins_.end() ? twin->second
                                : TwinByConvention(port).value_or(name);
  }
  const auto [first, end] = places_.equal_range(name);
  if (first == end) return std::nullopt;
  if (const auto second = std::next(first); second != end) {
    return Invalid("%s is in both %s and %s", Describe("tensor", name),
                   files_[first->second.file].path,
                   files_[second->second.file].path);
  }
  return first->second;
}

absl::StatusOr<Tensor> Checkpoint::Read(const Place& place, Port port) const {
  const File& file = files_[place.file];
  RETURN_IF_ERROR(file.tensors.status());
  port.name = place.name;
  return WithContext(file.path, file.tensors->Read(port));
}

}  // namespace sednn
