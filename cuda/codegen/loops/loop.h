#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Starts a kernel in which a thread takes consecutive elements of a tensor, in
// the order of its strides. Gives the thread's index.
Index ThreadPerElement(Emitter& e, const Dims& dims, const Dims& strides);
LaunchDimensions ThreadsFor(int64_t threads);

// A kernel in which threads store the elements of `dims`, in the order of
// `strides`, to outputs that are reshapes of those. Where lanes diverge, each
// is computed by code of its own. If that is rare, they go together elsewhere.
absl::StatusOr<KernelSource> EmitAnyLanes(
    Emitter e, const std::vector<const Port*>& outputs, const Dims& dims,
    const Dims& strides, int64_t workspace_size = 0);

}  // namespace sednn::gpu
