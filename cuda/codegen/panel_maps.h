// Tensor maps whose boxes fill the panels of cuda/device/hopper/panels.cuh.
#pragma once

#include <string>

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// A ragged map reaches no further.
inline constexpr int64_t kMostRaggedBytes = int64_t{1} << 34;

// That file explains the axes, at its `MappedRows`.
struct PanelMap {
  // Of a tensor [outer, head, row, column], of which leading axes may be
  // missing. Its rows must be in aligned 16-byte words.
  static PanelMap Of(DType dtype, Dims dims, Dims strides, int box_rows,
                     bool ragged);

  // The initializer of a `MappedRows`, for that operand of the piece.
  std::string Write(Emitter& e, int operand) const;

  TensorMapLayout layout;
  int64_t row_words = 0;
  int64_t outer_words = 0;
};

}  // namespace sednn::gpu
