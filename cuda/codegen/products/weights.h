// The weights of a skinny product: where they lie, and how they are decoded.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu::products {

// Whether `node` may stand between stored weights and the product: a reshape, a
// transpose, a conversion, or arithmetic with a scale or a zero point.
bool DecodesWeights(const Graph& graph, const Node& node);

struct StoredWeights {
  // `b` is the product's operand, in a piece of primitives.
  static absl::StatusOr<StoredWeights> Of(const Piece& piece, ValueId b);

  // How many lie in 16 bytes.
  int lanes() const { return 8 * kFullAlignment / BitWidth(dtype); }

  // Writes the code that scales the array `pairs`, which holds the lanes of b
  // at `index`. They must all have the same scale.
  void WriteScale(Emitter& e, Index index) const;

  int operand;
  DType dtype;
  int64_t pitch_bytes;  // Between columns.
  // From b back to the port, each with the position of the operand that leads
  // on.
  std::vector<std::pair<const Node*, int>> path;
};

}  // namespace sednn::gpu::products
