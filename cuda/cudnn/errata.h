#pragma once

#include "absl/status/status.h"
#include "dnn/compiler/piece.h"
#include "dnn/compiler/plan.h"

namespace sednn::gpu::cudnn {

// Declines a plan that cuDNN would accept and then get wrong. `version` is as
// 91900.
absl::Status CheckErrata(int version, const Piece& piece, const Plan& plan);

// Whether a plan may start while the kernel before it runs, as it can from
// sm_90 on, and read an operand that is not yet written. `generated` says that
// cuDNN compiles it at run time.
bool MayReadTooEarly(const Piece& piece, bool generated);

}  // namespace sednn::gpu::cudnn
