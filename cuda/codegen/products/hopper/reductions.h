// Writes what cuda/device/products/hopper/partials.cuh needs.
#pragma once

#include "cuda/codegen/epilogue.h"

namespace sednn::gpu::products {

// Whether `node` could reduce what follows from the matmul `anchor`: over all
// elements, or down each column.
bool ReducesAfter(const Graph& graph, const Node& anchor, const Node& node);

// Where the parts of each reduction lie, if a warp gives one at the kernel's
// end, or for columns one in each of `half_tiles`.
std::vector<Parts> PartsOf(const Graph& graph,
                           const std::vector<const Node*>& reductions,
                           int64_t blocks, int64_t half_tiles, int warps);

void DeclareReductions(Emitter& e, const std::vector<Parts>& reductions);

// In `Finish`, which is at this column.
void Accumulate(Emitter& e, const std::vector<const Node*>& reductions,
                const FollowerIndices& indices, const Affine& column);

}  // namespace sednn::gpu::products
