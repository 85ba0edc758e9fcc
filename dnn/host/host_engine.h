#pragma once

#include "dnn/compiler/target.h"

namespace sednn::host {

// The CPU, with an engine that runs single ops and pointwise loops on the
// target's pool. It leaves norms and softmax to their decompositions.
Target MakeHostTarget(StreamExecutor& executor);

}  // namespace sednn::host
