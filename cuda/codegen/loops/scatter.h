#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// The kernels that scatter into a result which holds x.
absl::StatusOr<KernelSources> EmitScatter(const Piece& piece,
                                          const ScatterOp& op);

}  // namespace sednn::gpu
