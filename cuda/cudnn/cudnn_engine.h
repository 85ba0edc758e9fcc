#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/codegen/generated_step.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// "cudnn": a plan's id and knobs are cuDNN's own engine index and knobs.
// `executor` is null for a described device.
absl::StatusOr<std::unique_ptr<Engine>> MakeCudnnEngine(
    const DeviceDescription& device, StreamExecutor* executor,
    KernelBuilder build);

}  // namespace sednn::gpu
