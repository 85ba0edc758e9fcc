#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/anchor_view.h"

namespace sednn {

// A matmul, or any pass of a convolution with a 1x1 filter, as BLAS sees it:
// `batch` products of [m, k] by [k, n]. Batch axes fold into m where they can.
struct GemmView {
  // In elements; 0 along an axis that is broadcast or has size 1.
  struct Strides {
    int64_t batch;
    int64_t row;
    int64_t column;
  };

  // Declines unless `fused.CheckPointwise()` passes and each port's axes fold
  // into three.
  static absl::StatusOr<GemmView> Of(const Piece& piece,
                                     const AnchorView& fused);

  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  ValueId a_value = kNone;
  ValueId b_value = kNone;
  Strides a = {};
  Strides b = {};
  // As [batch, m, n]: the outputs, and the inputs that the epilogue reads.
  std::map<ValueId, Strides> epilogue;
};

}  // namespace sednn
