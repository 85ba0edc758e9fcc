#pragma once

#include <memory>
#include <string_view>

#include "cuda/codegen/emitter.h"
#include "cuda/runtime/vendor_apis.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// Compiles generated kernels for one device. That needs no GPU.
struct KernelCompiler {
  // Compiles unless `binary` was made from this same source.
  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const KernelSource& source,
                                              std::string_view binary) const;

  const NvrtcApi* nvrtc;
  int compute_capability;
  StreamExecutor* executor;  // Null for a described device.
};

}  // namespace sednn::gpu
