// The ways to tile a product on Hopper, and what each is likely to cost.
#pragma once

#include "cuda/codegen/products/hopper/problem.h"

namespace sednn::gpu::products {

struct Tiling {
  int multipliers;  // Of 64 rows each.
  int columns;
  int cluster;
  int parts;  // Into which blocks split the depth.
  int finishers;
};

// What follows from a tiling for each block.
struct BlockShape {
  // Declines a tiling that the problem or the device cannot take.
  static absl::StatusOr<BlockShape> Of(const HopperProblem& p, const Tiling& t,
                                       const Piece& piece,
                                       const DeviceDescription& device);

  int64_t blocks;
  int threads;
  DType staged;
  int slots;
  int stages;
  int64_t shared_bytes;
  // Of a thread.
  int launch_registers;
  int loader_registers;
  int multiplier_registers;
  int finisher_registers;
};

// The few that are worth timing, best guess first, each with its
// `Plan::slowdown`.
std::vector<std::pair<Tiling, double>> TilingsOf(
    const HopperProblem& p, const Piece& piece,
    const DeviceDescription& device);

}  // namespace sednn::gpu::products
