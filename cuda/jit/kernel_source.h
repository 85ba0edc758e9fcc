#pragma once

#include <string>
#include <vector>

#include "cuda/runtime/tensor_map.h"
#include "dnn/graph/graph.h"
#include "stream_executor/kernel.h"

namespace sednn::gpu {

struct MappedOperand {
  int operand;
  TensorMapLayout layout;
};

// The text of one kernel, which may include the files of cuda/device. Its
// parameters are the piece's ports: a pointer each, or for a scalar its value.
// If it has a workspace, `Int* scratch` follows, then the `sizes`, and then a
// tensor map for each of `maps`. If the piece is batched, one parameter stands
// for the ports: a table with 8 bytes for each, and `batch_capacity` rows.
struct KernelSource {
  std::string entry;
  std::string text;
  LaunchDimensions dimensions;
  int64_t workspace_size = 0;
  Dims sizes;
  std::vector<MappedOperand> maps;
  int batch_capacity = 1;
  int copies = kNone;  // As in `KernelCall`.
  // Whether f32 division and square roots may be off by 2 ulps, which spares
  // them a call.
  bool approximates = false;
};

// To launch in order.
using KernelSources = std::vector<KernelSource>;

}  // namespace sednn::gpu
