// What Hopper's attention takes, and how its copy engine sees each tensor.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "cuda/codegen/panel_maps.h"
#include "dnn/compiler/piece/layout_query.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/ops/attention/attention.h"

namespace sednn::gpu::hopper {

// Declines an op that the kernels do not compute, whatever its layout.
absl::Status CheckOp(const AttentionOp& op);
// Whether it has enough queries for their tiles. Decoding has not.
inline bool FillsTiles(const AttentionOp& op) { return op.sizes.queries > 16; }
// Declines a piece whose tensors the copy engine cannot take.
absl::Status CheckLayouts(const Piece& piece);

// Whether the copy engine brings the bias. Otherwise each score loads its own.
bool StagesBias(const Piece& piece);
// Strides in which it can, for a bias that is worth a copy.
std::optional<Dims> StridesToStageBias(const LayoutQuery& query);

// Of a tensor with a row per query or key, or of the bias.
PanelMap MapRows(const Piece& piece, std::string_view tensor, int box_rows);

}  // namespace sednn::gpu::hopper
