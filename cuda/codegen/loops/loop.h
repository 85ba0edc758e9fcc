#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Starts a kernel in which a thread takes consecutive elements of a tensor, in
// the order of its strides. Gives the thread's index.
Index ThreadPerElement(Emitter& e, const Dims& dims, const Dims& strides);
LaunchDimensions ThreadsFor(int64_t threads);

}  // namespace sednn::gpu
