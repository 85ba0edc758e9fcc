#pragma once

#include "dnn/compiler/program/program.h"

namespace sednn {

// Sets `run` and `after`. Neighbours with one batched piece share a launch if
// neither writes what the other uses. A step waits for those whose memory it
// shares, unless both only read it. Long steps fill the GPU alone, so they stay
// in one line, and short ones run beside them in a few more.
void FindBranches(Program& program);

}  // namespace sednn
