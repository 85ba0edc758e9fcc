#pragma once

#include <memory>

#include "cuda/cudnn/backend/context.h"
#include "cuda/jit/generated_step.h"
#include "dnn/compiler/target.h"

namespace sednn::gpu {

// cuDNN's graph API. A plan's id and knobs are cuDNN's own.
std::unique_ptr<Engine> MakeCudnnEngine(std::shared_ptr<cudnn::Context> context,
                                        const DeviceDescription& device,
                                        KernelBuilder build);

// Recurrent networks and CTC, which have no graph form. A plan's id is cuDNN's
// algorithm.
std::unique_ptr<Engine> MakeCudnnLegacyEngine(
    std::shared_ptr<cudnn::Context> context);

RnnReserveSize CudnnReserveSize(std::shared_ptr<cudnn::Context> context);

}  // namespace sednn::gpu
