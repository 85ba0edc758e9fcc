// The products of a piece, which all multiply the same first operand.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cuda/codegen/epilogue.h"

namespace sednn::gpu::products {

// One product, or two whose results meet in the epilogue, as in a gate.
struct Band {
  std::vector<const Node*> products;
  std::vector<ValueId> results;
  Dims dims;  // Of each result.
};

// Declines bands that differ in anything but their columns. `others` are as in
// `CheckFollowers`.
absl::StatusOr<std::vector<Band>> BandsOf(
    const Piece& piece, const std::vector<const Node*>& others = {});

// Whether `node` is a product that can share a kernel with `anchor`.
bool IsSibling(const Graph& graph, const Node& anchor, const Node& node);

// Whether one matrix of `b` serves the whole batch.
bool IsOneMatrix(const TensorType& b);

// Writes `kBands`, `kProducts` and `columns(band)`, for these counts of
// columns.
void DeclareBands(Emitter& e, const std::vector<Band>& bands,
                  const Dims& columns);

}  // namespace sednn::gpu::products
