#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// "cublas": products on cuBLASLt, with a bias, a residual and an activation.
// Without an executor it declines everything, for cuBLASLt needs a real GPU.
absl::StatusOr<std::unique_ptr<Engine>> MakeCublasEngine(
    StreamExecutor* executor);

}  // namespace sednn::gpu
