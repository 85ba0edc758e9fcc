#pragma once

#include <vector>

#include "cuda/codegen/attention/hopper/passes.h"

namespace sednn::gpu::hopper {

// The tilings that are worth timing, best guess first. Some may not fit.
std::vector<Tiling> TilingsOf(const Piece& piece,
                              const DeviceDescription& device,
                              bool deterministic);

// As `Plan::slowdown`. It is above 1 where other engines cut the work better.
double SlowdownOf(const Piece& piece, const DeviceDescription& device);

}  // namespace sednn::gpu::hopper
