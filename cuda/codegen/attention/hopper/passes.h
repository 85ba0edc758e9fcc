// How Hopper's attention spreads over kernels, shared memory and the grid.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu::hopper {

// What a plan chooses.
struct Tiling {
  int groups;   // Consumer warpgroups, of 64 rows each.
  int columns;  // Of a block.
  // For a backward. With 1, tiles of keys give all gradients. With 2, dq has a
  // pass of its own, and with 3 each has.
  int passes = 1;
  bool query_in_registers = false;
  bool dynamic = false;  // Whether tiles are drawn from a counter.
  // Whether each tile tests the masks itself. It then skips no block for them,
  // but needs no kernels before it.
  bool tests_masks = false;
};

// One persistent kernel. The headers of cuda/device/attention/hopper explain
// the members, under the same names.
struct Pass {
  int rows() const { return 64 * groups; }

  bool owns_keys = false;
  int groups = 0;
  int columns = 0;
  bool query_in_registers = false;
  bool dynamic = false;
  bool lists_blocks = false;

  bool gives_own = false;
  bool gives_dv = false;
  bool gives_sums = false;  // Of dbias and the aux operands' gradients.
  int dq_width = 0;
  int dq_columns = 0;  // 0 if one tile has all keys, and stores dq itself.

  int resident = 1;  // Blocks on a multiprocessor.
  int64_t shared_bytes = 0;
  int own_first_slots = 1;
  int own_second_slots = 0;
  int first_slots = 2;
  int second_slots = 2;
  int bias_slots = 0;
  int gradient_slots = 0;
  int staging_panels = 1;

  int64_t blocks = 0;
  int64_t units = 0;
  int64_t section_units = 0;
  int64_t section_heads = 0;
  bool ordered = false;
};

// The most units in a section that is sorted, and the threads that do so.
inline constexpr int kPlanThreads = 512;

// The least width of `Wgmma` that holds a head.
int PaddedSize(int64_t size);

// How many slots the runs of `rows` take, for all samples together.
int64_t SlotsOf(const Piece& piece, bool per_key, int rows);

// The kernels that the piece needs with this tiling, in order. Declines one
// that does not fit.
absl::StatusOr<std::vector<Pass>> PassesOf(const Piece& piece,
                                           const Tiling& tiling,
                                           const DeviceDescription& device);

}  // namespace sednn::gpu::hopper
