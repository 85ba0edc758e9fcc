// Turns attention that a graph spells out into the ops `attention` and
// `attention_backward`. docs/architecture.md describes the steps.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/builder.h"

namespace sednn {

struct RecognitionOptions {
  bool strict_numerics = true;
  bool on_gpu = false;
};

// Takes a graph that is not yet simplified, since dropout must still be a
// `random_bernoulli`. Gives it back unchanged if it spells out no attention.
absl::StatusOr<Graph> RecognizeAttention(const Graph& graph,
                                         const RecognitionOptions& options);

// Gives `mask` to the attention ops whose bias is select(mask, 0, -inf), so
// that kernels can skip what it hides.
absl::StatusOr<Graph> MasksFromBiases(const Graph& graph);

// For a framework that runs a forward and its backward as two graphs.
struct AttentionPass {
  std::vector<Value> outputs;
  // o and lse, as the op gives them. Empty if attention was not recognized.
  std::vector<Value> saved;
};

// Adds `graph`, which spells out one attention, to the builder of `inputs`. If
// the graph has the gradients too, `saved` may be what the forward alone gave,
// in any dims. The backward then reads those instead of computing them again.
absl::StatusOr<AttentionPass> AddAttentionPass(
    const Graph& graph, const std::vector<Value>& inputs,
    const std::vector<Value>& saved, const RecognitionOptions& options);

}  // namespace sednn
