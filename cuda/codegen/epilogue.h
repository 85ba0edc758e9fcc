// The ops after an anchor, for kernels that hand each sum to a method `Finish`.
// They may be any pointwise ops, reshapes and transposes, with any outputs.
#pragma once

#include <set>
#include <vector>

#include "cuda/codegen/methods.h"

namespace sednn::gpu {

// As `Engine::Fuses`.
bool FusesAfter(const Graph& graph, const Node& anchor, const Node& node);

// The values that follow from `result` element by element, with itself.
std::set<ValueId> Followers(const Graph& graph, ValueId result);

// Declines unless each output of the piece follows so from an anchor.
absl::Status CheckFollowers(const Piece& piece);

// Roughly how many instructions an element of `result` takes, with its stores.
double EpilogueInstructions(const Graph& graph, ValueId result);

// Writes the method of `signature`, with the sums as its last parameter: a
// vector for each of `results`. `locate` turns its indices into theirs.
void FinishMethod(Emitter& e, Signature signature,
                  const std::vector<ValueId>& results,
                  absl::FunctionRef<Index(const Index&)> locate);

// The kernel of cuda/device/parts.cuh. Each part in the workspace is a dense
// tensor of `dims`, whose indices `locate` turns into those of `result`.
absl::StatusOr<KernelSource> EmitAddParts(
    const Piece& piece, ValueId result, const Dims& dims, int lanes,
    int64_t parts, absl::FunctionRef<Index(Emitter&, const Index&)> locate);

}  // namespace sednn::gpu
