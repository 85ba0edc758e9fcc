// Pieces as cuDNN graphs. cuDNN accepts some graphs that it then gets wrong,
// and crashes on others, so these emit only forms that the conformance suite
// runs on a GPU, and decline the rest.
#pragma once

#include "absl/status/status.h"
#include "cuda/cudnn/operation_graph.h"

namespace sednn::gpu::cudnn {

// Fills `graph` from its piece.
absl::Status Lower(OperationGraph& graph);

// By family, for `Lower` to choose from.
absl::Status LowerConv(const Chain& chain, OperationGraph& graph);
absl::Status LowerMatmul(const Chain& chain, OperationGraph& graph);
absl::Status LowerAttention(const Node& node, OperationGraph& graph);

// The port of a value, or a decline if the value is no port in device memory.
absl::StatusOr<const Port*> MemoryPort(const Piece& piece, ValueId id);

// A port that is dense in `order`, with leading axes of size 1 added to match.
absl::StatusOr<TensorDesc> DensePort(OperationGraph& graph, ValueId id,
                                     const Dims& order);

}  // namespace sednn::gpu::cudnn
