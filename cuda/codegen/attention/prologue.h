#pragma once

#include <optional>

#include "cuda/codegen/attention/writer.h"

namespace sednn::gpu {

// What a kernel that runs before attention's own must do for them. It always
// writes the unused slots of packed results, the next state and the mask. It
// starts the amaxes at 0, unless `skips_hidden` is set and there are no
// lengths.
struct AttentionPrologue {
  // A tensor to leave in the workspace, in row-major order.
  struct Table {
    AttentionTerm compute;
    int64_t offset;  // In bytes.
  };

  std::vector<Table> tables;
  // Whether they leave unwritten a sample that has no key or no query, and the
  // hidden part of dbias.
  bool skips_hidden = false;
};

// One that starts these sums at 0.
AttentionPrologue Clearing(const GradientSums& sums);

// Nothing if there is nothing to do.
absl::StatusOr<std::optional<KernelSource>> EmitAttentionPrologue(
    const Piece& piece, const AttentionPrologue& prologue);

}  // namespace sednn::gpu
