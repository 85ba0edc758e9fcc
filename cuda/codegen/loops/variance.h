#pragma once

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu {

// Σ(x - mean)² needs a pass over x after that for the mean. This gets it from
// Σ(x - s) and Σ(x - s)², where s is the median of three elements of the row.
// As s lies near the mean, little cancels. Declines a piece without such a sum,
// or with elements of more than 16 bits, for which that might show.
absl::StatusOr<Piece> WithOnePassVariances(Piece piece);

}  // namespace sednn::gpu
