#pragma once

#include "absl/status/status.h"
#include "dnn/compiler/piece.h"
#include "dnn/compiler/plan.h"

namespace sednn::gpu::cudnn {

// Declines a plan that cuDNN would accept and then get wrong. `version` is as
// 91900.
absl::Status CheckErrata(int version, const Piece& piece, const Plan& plan);

}  // namespace sednn::gpu::cudnn
