// The log that CUDNN_FRONTEND_LOG_INFO=1 and CUDNN_FRONTEND_LOG_FILE turn on.
#pragma once

#include "dnn/compiler/executable.h"
#include "frontend/core/description.h"

namespace sednn::frontend {

// A line of JSON, with the "context", "nodes" and "tensors" by which readers of
// such logs go.
absl::Status LogGraph(const Description& description);
absl::Status LogPlan(const Executable& executable);

}  // namespace sednn::frontend
