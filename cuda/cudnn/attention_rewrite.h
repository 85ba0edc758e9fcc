#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/options.h"
#include "dnn/graph/graph.h"

namespace sednn::gpu::cudnn {

// Gives attention the forms that cuDNN runs well: a mask becomes a bias, very
// wide heads become plain products, and FP8 amaxes keep a NaN.
absl::StatusOr<Graph> RewriteAttention(const Graph& graph,
                                       const CompileOptions& options);

}  // namespace sednn::gpu::cudnn
