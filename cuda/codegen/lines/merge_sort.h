#pragma once

#include "absl/functional/function_ref.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// A use of the kernels of cuda/device/sort.cuh.
struct MergeSort {
  // Writes one method of the problem, whose type `Key` is known.
  using MethodWriter = absl::FunctionRef<void(Emitter&)>;

  // Of the workspace, from its start. The last kernel leaves the first half
  // alone, so `Place` may write there.
  int64_t workspace_size() const;

  // The step's workspace has `bytes`, which may be more.
  absl::StatusOr<KernelSources> Emit(const Piece& piece, int64_t bytes,
                                     MethodWriter key_at,
                                     MethodWriter place) const;

  int64_t rows;
  int64_t length;
  int64_t kept;  // Of each row, from its least entry on.
  bool wide_keys;
  bool groups = false;  // Only for one row that is kept whole.
};

}  // namespace sednn::gpu
