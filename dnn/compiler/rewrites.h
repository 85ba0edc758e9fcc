#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/graph.h"

// Rewrites that suit a graph to a GPU; a `Target` lists those that it wants.
namespace sednn {

// Tensor cores read a pixel's channels in 16-byte words, so a convolution over
// fewer, such as an image's three, wastes most of each. This moves the phases
// of such a convolution's stride into its channels and fills up the last word,
// in the forward pass and in the filter's gradient.
//
// A filter that the stride does not divide would gain taps of zero, through
// which an infinity or NaN in x reaches the outputs next to those that it
// should. So whole windows of the last axis move into the channels instead.
// Strict numerics leave alone a window that is too long for that.
absl::StatusOr<Graph> WidenChannels(const Graph& graph,
                                    const CompileOptions& options);

// Gives attention forms that tensor cores and cuDNN take: head sizes that fill
// 16-byte words, a mask as a bias, and at most 65,535 samples.
absl::StatusOr<Graph> SuitAttention(const Graph& graph,
                                    const CompileOptions& options);

// Vendor kernels count elements in 32 bits and samples in 16. This splits a
// convolution that is past either limit along its batch.
absl::StatusOr<Graph> SplitBatches(const Graph& graph,
                                   const CompileOptions& options);

// Moves a reduction of a pointwise op's result, or of a view of that, from
// behind an anchor to just after that op, so that one loop can do both. A bias
// gradient then takes no pass of its own.
absl::StatusOr<Graph> HoistReductions(const Graph& graph,
                                      const CompileOptions& options);

// Where a loop behind an anchor reads both x and a pointwise function of x, it
// computes the function again, so that nothing need store it.
absl::StatusOr<Graph> Recompute(const Graph& graph);

// A kernel takes each part of a concatenation as a parameter and a branch, and
// its compilation slows down faster than they grow. This makes a tree of one
// that has more than 128 parts.
absl::StatusOr<Graph> SplitConcatenations(const Graph& graph);

// Where a graph has a network and its backward, this passes a reserve from one
// to the other, which saves the backward a forward pass.
absl::StatusOr<Graph> ShareRnnReserves(const Graph& graph,
                                       const CompileOptions& options,
                                       const RnnReserveSize& size_of);

// From sm_100 on, tensor cores apply block scales, which they read in tiles.
// This gives that form to the scales of MX and NVFP4 operands.
absl::StatusOr<Graph> TileScales(const Graph& graph,
                                 const CompileOptions& options);

}  // namespace sednn
