#pragma once

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Whether atomic additions add straight into a result of that type. Other
// floats are summed in a copy in f32, so that they are rounded once.
bool AddsAtomically(DType dtype);

// The kernels of a `scatter_add` with a thread for each term, in any order. If
// they add straight into the result, that must hold x. Otherwise they copy it
// with `lanes`.
absl::StatusOr<KernelSources> EmitAtomicScatter(const Piece& piece, int lanes);

// That copy, which starts the workspace. The result must be an output.
class ScatterSums {
 public:
  ScatterSums(const Piece& piece, const Node& scatter);

  int64_t bytes() const { return BytesOf(kF32, y_.type.elements()); }
  // The address of the sum for an element of the result, inside EACH_LANE.
  std::string At(const Emitter& e, const Index& index) const;

  // The kernels that make it from x, and that round it into the result.
  absl::StatusOr<KernelSource> Widen(int lanes) const;
  absl::StatusOr<KernelSource> Narrow(int lanes) const;

 private:
  absl::StatusOr<KernelSource> Finish(const Emitter& e) const;

  const Piece& piece_;
  ValueId x_;
  const Port& y_;
};

}  // namespace sednn::gpu
