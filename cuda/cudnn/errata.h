#pragma once

#include "absl/status/status.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/piece/plan.h"

namespace sednn::gpu::cudnn {

struct Installation {
  int version;  // Of the loaded cuDNN, as 91900.
  int compute_capability;
};

// Declines a piece that cuDNN must not even be asked about.
absl::Status CheckMayAsk(Installation installation, const Piece& piece);

// Declines a plan that cuDNN offers but is known to get wrong.
absl::Status CheckErrata(Installation installation, const Piece& piece,
                         const Plan& plan);

// Whether a mask by lengths cures a fault that this attention would meet.
bool NeedsPaddingMask(Installation installation, const Piece& piece);

// Whether a plan that `CheckErrata` admits must be followed by nan_repair.h.
bool NeedsNanRepair(Installation installation, const Piece& piece,
                    const Plan& plan);

// Whether a plan may start while the kernel before it runs, as it can from
// sm_90 on, and read an operand that is not yet written. `generated` says that
// cuDNN compiles it at run time.
bool MayReadTooEarly(const Piece& piece, bool generated);

// Whether cuDNN's kernel cache gives it right results.
bool MayShareKernels(const Piece& piece);

}  // namespace sednn::gpu::cudnn
