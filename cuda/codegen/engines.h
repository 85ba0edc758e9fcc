#pragma once

#include <memory>

#include "cuda/jit/generated_step.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// "fusion": pointwise, shape, reduction, norm and pooling ops in one pass over
// memory.
std::unique_ptr<Engine> MakeFusionEngine(const DeviceDescription& device,
                                         KernelBuilder build);

// "kernel": every piece, in the plainest way. It is the last resort, and the
// check on all other engines.
std::unique_ptr<Engine> MakePlainEngine(KernelBuilder build);

// "hopper": kernels on Hopper's tensor cores, for a device that has them.
std::unique_ptr<Engine> MakeHopperEngine(const DeviceDescription& device,
                                         KernelBuilder build);

// "direct": products and convolutions that memory bounds, which are those of a
// few rows, and depthwise or in small groups.
std::unique_ptr<Engine> MakeDirectEngine(const DeviceDescription& device,
                                         KernelBuilder build);

}  // namespace sednn::gpu
