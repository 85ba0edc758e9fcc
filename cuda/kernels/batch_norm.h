#pragma once

#include "cuda/kernels/array.h"

namespace sednn::gpu {

struct BatchNormArguments {
  static constexpr int kThreads = 512;
  static constexpr int kWarps = kThreads / 32;
  // The pixels that a thread has under way.
  static constexpr int kDepth = 3;
  // And in a forward's first pass, which reads only x.
  static constexpr int kSummingDepth = 6;
  // Of a slot of the ring.
  static constexpr int kSlotBytes = kThreads * kVectorBytes;
  static constexpr int kMaskSlotBytes = kThreads * 4;

  Array x;
  Array other;  // What a forward adds before its ReLU, or a backward's dy.
  Array mask;   // Written by a forward, and read by a backward.
  Array y;      // Or dx.
  Array dz;     // dy behind the ReLU.
  Array scale;
  Array bias;
  Array mean;
  Array inv_std;
  Array running_mean;
  Array running_variance;
  Array next_mean;
  Array next_variance;
  Array momentum;
  Array epsilon;
  Array dscale;
  Array dbias;
  Array given_sums;  // With these, there is no first pass.
  Array sums;        // Written: the group's, if there is one.
  Array state;       // Of the group.
  Array next_state;
  void* workspace = nullptr;  // double[tiles][members][2][tile]

  int64_t pixels = 0;
  uint64_t mask_bytes = 0;
  int channels = 0;
  bool mask_has_nan = false;  // The mask is y != 0, and not y > 0.
  bool relu = false;   // A backward without a mask computes its input again.
  bool swish = false;  // After a forward.
  double gradient_share = 1;

  int width = 0;    // Threads across a tile of channels: a power of two.
  int teams = 0;    // Of blocks, each on another tile.
  int members = 0;  // Blocks in a team.
  int items = 0;    // Pixels per thread.

  // Shared memory holds `slots` of x, then those of `other`, then of the mask,
  // and from `scratch` on, double[kWarps][2][tile].
  int slots = 0;
  // So many keep the first items, and the rest are a ring.
  int pinned = 0;
  int scratch = 0;
};

const void* BatchNormKernel(Element element, bool backward, bool wide);
// One block adds `channels` numbers from `given_sums` over the group, to
// `sums`.
const void* GroupSumKernel();

}  // namespace sednn::gpu
