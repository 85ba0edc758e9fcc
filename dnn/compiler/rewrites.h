#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/target.h"
#include "dnn/graph/graph.h"

// Rewrites that suit a graph to a device. A `Target` lists those that serve all
// its engines, and an `Engine` those that it alone wants.
namespace sednn {

// Gives the target the rewrites that every GPU wants.
void AddGpuRewrites(Target& target);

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

// Gives attention the sizes that kernels on tensor cores take: heads that fill
// 16-byte words, and at most 65,535 samples.
absl::StatusOr<Graph> SuitAttention(const Graph& graph,
                                    const CompileOptions& options);

// Vendor kernels count elements in 32 bits and samples in 16. This splits a
// convolution that is past either limit along its batch.
absl::StatusOr<Graph> SplitBatches(const Graph& graph,
                                   const CompileOptions& options);

// Runs pointwise ops before a broadcast instead of after it. The gradient of a
// mean is then divided once, and has no layout that could cross its readers'.
absl::StatusOr<Graph> SinkBroadcasts(const Graph& graph,
                                     const CompileOptions& options);

// Rows that are gathered and then masked to zero are gathered from outside the
// tensor instead. A grouped product can then load its tokens itself.
absl::StatusOr<Graph> MaskGathers(const Graph& graph,
                                  const CompileOptions& options);

// A product whose two halves meet in a gate becomes two products, of the halves
// of its weights, so that the gate can be their epilogue.
absl::StatusOr<Graph> SplitGates(const Graph& graph,
                                 const CompileOptions& options);

// An epilogue ends at the first step that reads it. This moves the product's
// other elementwise followers up before that step. A gate's backward then gets
// both of its gradients from one epilogue.
absl::StatusOr<Graph> HoistEpilogues(const Graph& graph,
                                     const CompileOptions& options);

// Moves a reduction up to the pointwise op that computes its terms, past any
// views and anchors in between, so that one loop can do both. A bias gradient
// then needs no pass of its own over memory.
absl::StatusOr<Graph> HoistReductions(const Graph& graph,
                                      const CompileOptions& options);

// Rematerializes cheap pointwise results. If a loop after an anchor needs both
// x and swish(x), it reads x alone, which saves writing and reading one tensor.
absl::StatusOr<Graph> Recompute(const Graph& graph);

// Gives each loop its own conversion of a large tensor to a wider type, and
// its own subtraction of a mean from that. They then all read the narrow
// tensor, and no wide copy is stored. Each gets its own iota too, so that the
// dropouts of a model do not share a stored tensor of positions.
absl::StatusOr<Graph> RepeatWideValues(const Graph& graph);
// Also where no conversion comes before the subtraction. This is for a target
// that has no loop over whole rows, which would keep the difference on chip.
absl::StatusOr<Graph> RepeatWideAndCentredValues(const Graph& graph);

// A scatter into zeros that is then added to a tensor adds to that tensor
// itself, as in the gradient of an embedding that is tied to a model's head.
absl::StatusOr<Graph> AccumulateScatters(const Graph& graph,
                                         const CompileOptions& options);

// The sum of a one-hot row is its one value. Without that reduction, the
// gradient of a cross entropy is pointwise.
absl::StatusOr<Graph> SumOneHots(const Graph& graph,
                                 const CompileOptions& options);

// Gives a gather that picks few elements its own copy of the pointwise ops
// before it. A cross entropy then reads its labels' logits, and no tensor of
// log-probabilities is stored.
absl::StatusOr<Graph> RecomputeForGathers(const Graph& graph);

// A kernel takes each part of a concatenation as a parameter and a branch, and
// its compilation slows down faster than they grow. This makes a tree of one
// that has more than 128 parts.
absl::StatusOr<Graph> SplitConcatenations(const Graph& graph);

// A recurrent network's backward needs the activations of its forward, and runs
// the forward again to get them. Where a graph has both, this makes the forward
// save them in a buffer, its reserve, and hands that to the backward.
absl::StatusOr<Graph> ShareRnnReserves(const Graph& graph,
                                       const CompileOptions& options,
                                       const RnnReserveSize& size_of);

// From sm_100 on, tensor cores apply block scales, which they read in tiles.
// This gives that form to the scales of MX and NVFP4 operands.
absl::StatusOr<Graph> TileScales(const Graph& graph,
                                 const CompileOptions& options);

}  // namespace sednn
