#pragma once

#include "stream_executor/platform.h"

namespace sednn::gpu {

// NVIDIA GPUs, each in its primary context, so that memory and streams can be
// shared with other users of the CUDA runtime. Without a driver it has none.
Platform& GetCudaPlatform();

}  // namespace sednn::gpu
