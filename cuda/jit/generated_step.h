#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cuda/jit/kernel_source.h"
#include "cuda/runtime/vendor_apis.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// Turns source into a step. It may skip compiling if `binary` is of that
// source.
using KernelBuilder = std::function<absl::StatusOr<std::unique_ptr<Step>>(
    const Piece&, const KernelSource&, std::string_view binary)>;

// Remembers the latest cubins, for other pieces with the same source.
// Compiling needs no GPU: `executor` is null for a described device.
KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor);

// A step's binary holds each kernel between two copies of the hash of what it
// was made from. One that is absent is found as empty.
std::string Enclose(std::string_view bytes, std::string_view hash);
std::string_view FindEnclosed(std::string_view binary, std::string_view hash);

// A step that launches `kernel`, which was made from `source`.
std::unique_ptr<Step> MakeKernelStep(const Piece& piece,
                                     const KernelSource& source,
                                     std::shared_ptr<const Kernel> kernel,
                                     std::string binary);

// A step that runs these in order, on one workspace. Its binary serves each.
std::unique_ptr<Step> MakeSequence(std::vector<std::unique_ptr<Step>> steps);

}  // namespace sednn::gpu
