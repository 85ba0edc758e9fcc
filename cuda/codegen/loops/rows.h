#pragma once

#include <vector>

#include "absl/status/status.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu {

std::vector<const Node*> Reductions(const Piece& piece);

// What one result of a piece's first reduction depends on is a row. This is its
// length, or 0 if there is no reduction.
int64_t RowLength(const Piece& piece);

// How a piece of primitives that has reductions divides into rows.
struct Rows {
  explicit Rows(const Piece& piece);

  // Declines unless all reductions have these rows, and each output a value per
  // row or per element.
  absl::Status CheckAgreement(const Graph& graph) const;
  // Whether neighbours in memory belong to one row.
  bool AreContiguous() const;

  std::vector<const Node*> reductions;
  Dims axes;
  Dims dims;
  Dims row_dims;     // `dims`, with 1 on the reduced axes.
  Dims column_dims;  // `dims`, with 1 on the others.
  Dims order;        // In memory, of a port that has `dims`.
};

}  // namespace sednn::gpu
