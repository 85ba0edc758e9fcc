#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/piece/layout_query.h"
#include "dnn/graph/graph.h"

namespace sednn::gpu::cudnn {

// Gives attention the forms that cuDNN runs well: very wide heads become plain
// products, FP8 amaxes keep a NaN, and a mask becomes a bias, unless Hopper's
// kernels are there to skip what it hides.
absl::StatusOr<Graph> RewriteAttention(const Graph& graph,
                                       const CompileOptions& options,
                                       bool has_wgmma);

// cuDNN takes only a row-major bias, and a copy costs less than the plain
// kernel would.
std::optional<Dims> StridesOfBias(const LayoutQuery& query);

}  // namespace sednn::gpu::cudnn
