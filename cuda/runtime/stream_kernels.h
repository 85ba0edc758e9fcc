// The small kernels that streams and command buffers need, each with its
// parameters. All but the fill run in one thread.
#pragma once

namespace sednn::gpu {

// (released, ticket) holds the stream until `*released` reaches `ticket`, or
// for 20 ms. `released` lies in pinned host memory.
const void* DelayKernel();

// (to, pattern, count), for a pattern of 2 or 4 bytes, in any grid.
const void* FillKernel(int width);

// (node, index, count) gives a conditional node the value `*index`, or if that
// is out of range, the last of `count` branches.
const void* ChooseBranchKernel();
// (node, flag, if_set, otherwise) chooses by the byte `*flag`.
const void* ChooseByFlagKernel();

// () does nothing. The next kernel then cannot start before the previous one
// has ended, even if both allow that.
const void* FenceKernel();

}  // namespace sednn::gpu
