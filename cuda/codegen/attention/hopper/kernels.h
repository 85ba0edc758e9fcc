#pragma once

#include <vector>

#include "cuda/codegen/attention/hopper/passes.h"
#include "cuda/jit/kernel_source.h"

namespace sednn::gpu::hopper {

// The kernels of these passes, and the small ones around them. Their text does
// not depend on the lengths.
absl::StatusOr<KernelSources> EmitKernels(Piece piece,
                                          const std::vector<Pass>& passes);

}  // namespace sednn::gpu::hopper
