// The ops after an anchor, for kernels that hand each sum to a method `Finish`.
// They may be any pointwise ops, reshapes and transposes, with any outputs.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "cuda/codegen/methods.h"
#include "cuda/codegen/rotations.h"

namespace sednn::gpu {

// As `Engine::Fuses`.
bool FusesAfter(const Graph& graph, const Node& anchor, const Node& node);

// The values that follow from `result` element by element or by a rotation,
// with itself.
std::set<ValueId> Followers(const Graph& graph, ValueId result);

// Declines unless each output of the piece follows so from an anchor, or from
// one of `others`, which the caller computes.
absl::Status CheckFollowers(const Piece& piece,
                            const std::vector<const Node*>& others = {});

// Roughly how many instructions an element of `result` takes, with its stores.
double EpilogueInstructions(const Graph& graph, ValueId result);

// Writes the method of `signature`, with the sums after its indices: a vector
// for each of `results`. `locate` turns its indices into theirs. Gives `more`
// the index of each follower, to write code of its own. A rotation is declined
// unless the kernel has `neighbours`.
void FinishMethod(
    Emitter& e, Signature signature, const std::vector<ValueId>& results,
    absl::FunctionRef<Index(const Index&)> locate,
    absl::FunctionRef<void(const FollowerIndices&)> more =
        [](const FollowerIndices&) {},
    const std::optional<NeighbourSums>& neighbours = std::nullopt);

// What blocks leave in the workspace of a value: `count` dense tensors of f32.
// They are sums, unless the value is the result of a reduction.
struct Parts {
  int64_t end_bytes() const {
    return BytesOf(kF32, first + count * Product(dims));
  }

  ValueId result;
  Dims dims;
  int64_t count;
  int lanes = 1;      // They divide the last of `dims`.
  int64_t first = 0;  // In elements.
};

// The kernel of cuda/device/parts.cuh. `locate` turns the indices of a part
// into those of the result.
absl::StatusOr<KernelSource> EmitCombineParts(
    const Piece& piece, const Parts& parts,
    absl::FunctionRef<Index(Emitter&, const Index&)> locate =
        [](Emitter&, const Index& index) { return index; });

}  // namespace sednn::gpu
