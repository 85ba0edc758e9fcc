// What Hopper's product kernel takes, and how its copy engine sees each
// operand.
#pragma once

#include <map>
#include <optional>

#include "cuda/codegen/epilogue_reductions.h"
#include "cuda/codegen/panel_maps.h"
#include "cuda/codegen/products/bands.h"
#include "dnn/compiler/piece/layout_query.h"

namespace sednn::gpu::products {

// Whether the kernel computes this op in these types, whatever the layouts.
bool SuitsHopper(const Graph& graph, const Node& node);

// Whether `node` gives an FP8 operand a scale for each 128 elements of one
// axis, or transposes what has them.
bool ScalesBlocks(const Graph& graph, const Node& node);

// As `Engine::WantedStrides`.
std::optional<Dims> StridesForHopper(const LayoutQuery& query);

// An operand as a batch of matrices, with lines that run along the depth.
struct Matrices {
  int operand;
  DType dtype;
  bool batched;
  bool along_depth;  // Whether that is the contiguous axis.
  PanelMap map;
  // Of `block_dequantize`, if it has one. `order` gives each axis of that op's
  // result from those of the product's operand.
  const Node* dequantize = nullptr;
  Dims order;
};

// cuda/device/products/hopper/tiles.cuh explains the words.
struct HopperProblem {
  enum Grouping : uint8_t { kNoGroups, kGroupedRows, kGroupedDepth };

  static absl::StatusOr<HopperProblem> Of(const Piece& piece);

  int products() const { return static_cast<int>(bands[0].products.size()); }
  // Whether the epilogue takes each element of one result by itself.
  bool has_plain_epilogue() const {
    return b.size() == 1 && reductions.empty() && scatter == nullptr &&
           rotated_columns == 1;
  }
  bool is_fp8() const { return ByteWidth(a.dtype) == 1; }
  // The index of a band's results, from [batch, row, column].
  Index Locate(Emitter& e, const Band& band, const Index& at) const;
  void WriteFinish(Emitter& e, int finish_lanes) const;
  void WriteFinishShifted(Emitter& e) const;

  std::vector<Band> bands;
  EpilogueReductions reductions;
  // See routing.h. Either may be null.
  const Node* gather = nullptr;
  const Node* scatter = nullptr;
  // The epilogue's rotations stay within runs of so many columns.
  int64_t rotated_columns = 1;
  Grouping grouping = kNoGroups;
  int64_t groups = 1;
  // Whether the rows include the batch.
  bool merged = false;
  // Whether it computes the transposed result, from the operands exchanged.
  bool transposed = false;
  int64_t batches = 1;
  int64_t rows = 0;
  Dims columns;  // By band.
  int64_t depth = 0;
  Matrices a;
  std::vector<Matrices> b;  // By band, and then by product.
  // The inputs of the epilogue that have an aligned row for each of the result,
  // with their strides as that.
  std::map<int, Dims> prefetched;
  int lanes = 1;  // Of the epilogue.
  // If not 0, rows that lie so far apart are finished in aligned vectors,
  // although their length is odd.
  int64_t shifted_pitch = 0;
};

}  // namespace sednn::gpu::products
