#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/io/safetensors.h"

namespace sednn {

// The tensors of several safetensors files, as models are published: in shards
// with an index, and with tied weights stored once.
class Checkpoint {
 public:
  // Where a tensor is stored.
  struct Place {
    int source;  // The position of the path that `Open` was given.
    int file;
    std::string name;  // Its twin's, if it is tied.
  };

  // Each path is a safetensors file or an `index.json`. A shard of an index
  // that is absent or damaged is an error only when a tensor is read from it.
  static absl::StatusOr<Checkpoint> Open(const std::vector<std::string>& paths);

  // Every file that belongs to it, shards and configurations included.
  const std::vector<std::string>& paths() const { return paths_; }
  // Of the tensors that are stored.
  std::vector<std::string> names() const;

  // Of the port's tensor or its twin. It is an error if two files hold it.
  absl::StatusOr<std::optional<Place>> Find(const Port& port) const;
  // As `Safetensors::Read`.
  absl::StatusOr<Tensor> Read(const Place& place, Port port) const;
  bool HasDims(const std::string& name, const Dims& dims) const;

 private:
  struct File {
    std::string path;
    absl::StatusOr<Safetensors> tensors;
    // What `config.json` beside it says of the embeddings and the head.
    std::optional<bool> ties_head;
  };

  absl::Status AddSource(int source, const std::string& path);
  absl::Status AddIndex(int source, const std::string& path,
                        std::string_view text);
  int AddFile(const std::string& path, absl::StatusOr<Safetensors> tensors);
  std::optional<std::string> TwinByConvention(const Port& port) const;

  std::vector<std::string> paths_;
  std::vector<File> files_;
  std::multimap<std::string, Place> places_;
  std::map<std::string, std::string> twins_;  // From the files' metadata.
};

}  // namespace sednn
