// What a graph is told of its GPU, and what graphs share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "enums.h"
#include "error.h"

// As cuDNN and the CUDA runtime declare them.
using cudnnHandle_t = struct cudnnContext*;
using cudaGraph_t = struct CUgraph_st*;

namespace sednn::frontend {
class SharedKernels;
}  // namespace sednn::frontend

namespace cudnn_frontend {

namespace graph {
class Graph;
}  // namespace graph

// Carries the kernels of graphs with dynamic shapes to another process.
class KernelCache {
 public:
  KernelCache();

  // Whether it holds any.
  bool is_finalized() const;
  error_t to_json(std::string& json) const;
  // Only into an empty cache. Trust `json` as you would a program.
  error_t from_json(const std::string& json);

 private:
  friend class graph::Graph;

  std::shared_ptr<sednn::frontend::SharedKernels> kernels_;
};

// A GPU that need not be present. Build for it, and `serialize` the graph.
class DeviceProperties {
 public:
  DeviceProperties& set_device_id(int32_t ordinal) {
    return set_device_name("cuda:" + std::to_string(ordinal));
  }
  // A handle stands for the current device.
  DeviceProperties& set_handle(cudnnHandle_t) { return set_device_name(""); }
  // sednn's own: a name such as "h200".
  DeviceProperties& set_device_name(std::string name) {
    name_ = std::move(name);
    return *this;
  }

  error_t build();
  error_t serialize(std::vector<uint8_t>& data) const;
  error_t deserialize(const std::vector<uint8_t>& data);

 private:
  friend class graph::Graph;

  std::string name_;
  std::string description_;  // Empty until it is built or deserialized.
};

// The values that an engine's knob may take, with both ends.
struct Knob {
  Knob(KnobType_t type, int64_t max, int64_t min, int64_t stride)
      : type(type), maxValue(max), minValue(min), stride(stride) {}

  KnobType_t type;
  int64_t maxValue;
  int64_t minValue;
  int64_t stride;
};

namespace detail {

// As 91900: of the loaded cuDNN, or without a GPU, of the headers that sednn
// was built with.
size_t get_backend_version();
// As "9.19.0".
std::string convert_version_to_str(size_t version);
// As it lies in memory. 0 for a type that sednn has no tensors of.
size_t get_element_size_in_bits(DataType_t type);

}  // namespace detail
}  // namespace cudnn_frontend
