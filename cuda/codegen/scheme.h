// The ways to spread a piece over threads. Each has a file, and declines what
// it cannot do.
#pragma once

#include "absl/status/statusor.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// These four take pieces of primitives.

// A thread per `lanes` consecutive elements in each of `slabs` equal parts of
// the outputs.
absl::StatusOr<KernelSource> EmitLoop(const Piece& piece, int lanes, int slabs,
                                      bool lane_by_lane);

// `threads` per row, where a row is what one result of a reduction depends on.
absl::StatusOr<KernelSource> EmitRows(const Piece& piece, int lanes,
                                      int threads);

// Each row is shared by blocks all over the chip, about `blocks` in all, as
// kernels to launch in order.
absl::StatusOr<std::vector<KernelSource>> EmitSplitRows(const Piece& piece,
                                                        int lanes, int blocks);

// As `EmitLoop`, but what is contiguous along another axis than the outputs
// passes through shared memory.
absl::StatusOr<KernelSource> EmitTiles(const Piece& piece, int lanes);

// Starts a kernel in which a thread takes consecutive elements of a tensor, in
// the order of its strides. Gives the thread's index.
Index ThreadPerElement(Emitter& e, const Dims& dims, const Dims& strides);
LaunchDimensions ThreadsFor(int64_t threads);

// The kernels that scatter into a result which holds x.
absl::StatusOr<std::vector<KernelSource>> EmitScatter(const Piece& piece,
                                                      const ScatterOp& op);

// A scatter or a slice update, as kernels to launch in order. The first copies
// x, in `lanes`.
absl::StatusOr<std::vector<KernelSource>> EmitUpdate(const Piece& piece,
                                                     int lanes);

// A product of any type and stride, with any pointwise ops after it. It uses no
// tensor cores, and exists to be right.
absl::StatusOr<KernelSource> EmitProduct(const Piece& piece);

// Attention or its gradient with any options, as kernels to launch in order.
absl::StatusOr<std::vector<KernelSource>> EmitAttention(const Piece& piece);

// A CTC loss alone, as kernels to launch in order.
absl::StatusOr<std::vector<KernelSource>> EmitCtc(const Piece& piece);

}  // namespace sednn::gpu
