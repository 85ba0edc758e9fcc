#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/pattern.h"

// What is lowered to cuDNN. It accepts some graphs that it then gets wrong, and
// crashes on others, so these are only forms that the conformance suite runs.
namespace sednn::gpu::cudnn {

// The fusions besides a convolution's or a product's epilogue.
absl::Span<const Pattern> Fusions();

// The nodes to lower, in order, or a decline if the piece has no such form.
absl::StatusOr<std::vector<Node>> NodesToLower(const Piece& piece);

}  // namespace sednn::gpu::cudnn
