#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Whether atomic additions add straight into a result of that type. Other
// floats are summed in a copy in f32, so that they are rounded once.
bool AddsAtomically(DType dtype);

// The kernels of a `scatter_add` with a thread for each term, in any order. If
// they add straight into the result, that must hold x. Otherwise they copy it
// with `lanes`.
absl::StatusOr<KernelSources> EmitAtomicScatter(const Piece& piece,
                                                const ScatterOp& op, int lanes);

}  // namespace sednn::gpu
