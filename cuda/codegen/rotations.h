// A rotation cuts the last axis of a tensor into slices, may compute on them,
// and joins them to a tensor of the same dims. A rotary embedding has one. Each
// element of it then needs only others of its own short line.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Whether it takes neighbours along the last axis, and all of every other.
bool SlicesLines(const Graph& graph, const Node& node);

// If `node` ends a rotation of a tensor for which `accepts` holds, that tensor.
std::optional<ValueId> RotatedBy(const Graph& graph, const Node& node,
                                 absl::FunctionRef<bool(ValueId)> accepts);

// Whether it ends a rotation, or is a slice that nothing else reads.
bool CutsOrJoinsRotation(const Graph& graph, const Node& node);

using FollowerIndices = std::map<ValueId, Index>;

// Writes the load of result n's sums from `column` on, in the same row.
using NeighbourSums =
    std::function<Lanes(Emitter&, int n, const Affine& column)>;

// Lets the slices of `followers` take the sums of `results` from `neighbours`.
// The lines of each must be runs of columns that start at multiples of their
// length. The arguments must outlive it.
Emitter::Interceptor ReadsRotations(const FollowerIndices& followers,
                                    const std::vector<ValueId>& results,
                                    const NeighbourSums& neighbours);

}  // namespace sednn::gpu
