#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// Makes a kernel's arguments at each launch, from what `Step::Enqueue` is
// given.
using ArgumentWriter = std::function<absl::StatusOr<KernelArgs>(
    absl::Span<void* const> operands, void* workspace)>;

struct KernelCall {
  LaunchDimensions dimensions;
  ArgumentWriter arguments;
  int64_t workspace_size = 0;
  // If set, the kernel only copies this operand to the last, and is not
  // launched when they have one address.
  int copies = kNone;
  std::optional<int64_t> static_shared_bytes = 0;
  std::shared_ptr<const std::string>
      binary;  // The steps of all sizes share it.
  bool was_compiled = false;
  int batch_capacity = 1;  // As in `Step`.
  // If set, each so many operands are one run, which gets a row of blocks.
  int operands_per_row = 0;
};

// Loads a kernel, generated or precompiled, and gives the step that launches
// it. `executor` is null for a described device.
absl::StatusOr<std::unique_ptr<Step>> MakeKernelStep(StreamExecutor* executor,
                                                     const KernelSpec& kernel,
                                                     KernelCall call);

// The same for one that is loaded, or null for a described device.
std::unique_ptr<Step> MakeKernelStep(std::shared_ptr<const Kernel> kernel,
                                     KernelCall call);

// A step that runs these in order, on one workspace. Its binary serves each.
std::unique_ptr<Step> MakeSequence(std::vector<std::unique_ptr<Step>> steps);

}  // namespace sednn::gpu
