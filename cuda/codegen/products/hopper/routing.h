// Around a grouped product: the gather that brings tokens to their experts, and
// the `scatter_add` that takes the results back.
#pragma once

#include "cuda/codegen/epilogue.h"

namespace sednn::gpu::products {

// Whether `node` picks rows of a matrix for the grouped product `anchor`, and
// whether it adds rows like those of that product to one.
bool GathersRows(const Graph& graph, const Node& anchor, const Node& node);
bool ScattersRows(const Graph& graph, const Node& anchor, const Node& node);

// Writes what cuda/device/products/hopper/gatherer.cuh lists.
void DeclareGather(Emitter& e, const Node& gather);

// In `Finish`: adds the lanes to the `ScatterSums`.
void AddToScatter(Emitter& e, const Node& scatter,
                  const FollowerIndices& indices);

}  // namespace sednn::gpu::products
