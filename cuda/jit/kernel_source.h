#pragma once

#include <string>

#include "dnn/graph/graph.h"
#include "stream_executor/kernel.h"

namespace sednn::gpu {

// The text of one kernel. Its parameters are the piece's ports: a pointer each,
// or for a scalar its value. If it has a workspace, `Int* scratch` follows, and
// then the `sizes`.
struct KernelSource {
  std::string entry;
  std::string text;
  LaunchDimensions dimensions;
  int64_t workspace_size = 0;
  Dims sizes;
  // If set, it only copies this operand to the last, and is not launched when
  // they have one address.
  int copies = kNone;
};

}  // namespace sednn::gpu
