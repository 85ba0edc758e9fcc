#pragma once

#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"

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

  // Declines if an operand's axes do not fold into three.
  static absl::StatusOr<GemmView> Of(const Piece& piece, const Chain& chain);

  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  ValueId a_value = kNone;
  ValueId b_value = kNone;
  Strides a = {};
  Strides b = {};
  // As [batch, m, n]: the chain's result, and each link's other operand.
  std::map<ValueId, Strides> epilogue;
};

}  // namespace sednn
