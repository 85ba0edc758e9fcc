#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// The kernels that scatter into a result which holds x. A thread takes up to
// `lanes` elements of a row.
absl::StatusOr<KernelSources> EmitScatter(const Piece& piece,
                                          const ScatterOp& op, int lanes);

}  // namespace sednn::gpu
