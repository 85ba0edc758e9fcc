#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cuda/jit/kernel_source.h"
#include "cuda/runtime/kernel_step.h"
#include "cuda/runtime/vendor_apis.h"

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

using TensorMapEncoder = std::function<absl::StatusOr<TensorMap>(
    const TensorMapLayout&, void* address)>;

// How to launch the kernel of `source`.
KernelCall CallOf(const Piece& piece, const KernelSource& source,
                  const TensorMapEncoder& encode);

}  // namespace sednn::gpu
