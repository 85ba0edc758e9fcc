#pragma once

#include "dnn/compiler/target.h"

namespace sednn::host {

// The CPU, with an engine that runs one op at a time on the target's pool. It
// leaves norms and softmax to their decompositions.
Target MakeHostTarget(StreamExecutor& executor);

}  // namespace sednn::host
