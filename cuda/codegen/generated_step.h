#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cuda/codegen/emitter.h"
#include "cuda/runtime/vendor_apis.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// Turns source into a step. It may skip compiling if `binary` is of that
// source.
using KernelBuilder = std::function<absl::StatusOr<std::unique_ptr<Step>>(
    const Piece&, const KernelSource&, std::string_view binary)>;

// Compiling needs no GPU: `executor` is null for a described device.
KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor);

// A step that launches `kernel` with an argument per port of the piece.
std::unique_ptr<Step> MakeKernelStep(const Piece& piece,
                                     std::shared_ptr<const Kernel> kernel,
                                     LaunchDimensions dimensions,
                                     std::string binary);

}  // namespace sednn::gpu
