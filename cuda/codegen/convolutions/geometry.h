// A convolution as cuda/device/convolutions/tiles.cuh sees it, which explains
// the words.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "cuda/codegen/epilogue_reductions.h"

namespace sednn::gpu::convolutions {

struct Axis {
  int64_t Span(int64_t pixels) const {
    return (pixels - 1) * step + (taps - 1) * dilation + 1;
  }

  int64_t own = 1;
  int64_t halo = 1;
  int64_t taps = 1;
  int64_t step = 1;
  int64_t spread = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
  bool reversed = false;
};

struct TileShape {
  int64_t pixels() const { return rows * columns; }

  int64_t rows;
  int64_t columns;
};

// What a block stages of each image.
struct Slice {
  int64_t own_channels;
  int64_t halo_channels;
  int64_t own_pitch;  // 0 if it stages no own pixels.
  int64_t halo_pitch;
};

// The types of a convolution's three tensors. Nothing for another op, and for
// one that is not in one or two dimensions.
std::optional<ConvTensors<TensorType>> TypesOf(const Graph& graph,
                                               const Node& node);

// As `Engine::Fuses`, for prologues and epilogues.
bool FusesAround(const Graph& graph, const Node& anchor, int place,
                 const Node& node);

// Whether they are the two gradients of one convolution.
bool AreBothGradients(const Graph& graph, const Node& a, const Node& b);

struct Geometry {
  // A filter's gradient owns x if `filter_owns_x`, and otherwise dy.
  static absl::StatusOr<Geometry> Of(const Piece& piece, bool filter_owns_x);

  int64_t taps() const { return down.taps * across.taps; }
  int64_t Tiles(const TileShape& tile) const;
  int64_t HaloPixels(const TileShape& tile) const {
    return down.Span(tile.rows) * across.Span(tile.columns);
  }
  int64_t BufferBytes(const TileShape& tile, const Slice& slice) const;

  // The tile, in multiples of `unit`, with which all blocks end soonest. `cost`
  // is that of one tile, or infinite.
  std::pair<TileShape, double> CheapestTile(
      const TileShape& unit, int64_t slices, int64_t multiprocessors,
      absl::FunctionRef<double(const TileShape&)> cost) const;

  // The index of an image or a filter, from [outer, row, column, channel].
  Index Locate(const Index& at) const;

  // Writes what tiles.cuh lists, but for `kThreads` and `Finish`.
  void Declare(Emitter& e, const TileShape& tile, const Slice& slice,
               int lanes) const;
  void WriteFinish(Emitter& e, int lanes) const;

  // The ops that give y or dx, and dw. One may be null.
  const Node* image = nullptr;
  const Node* filter = nullptr;
  EpilogueReductions reductions;  // Of `image`.
  bool backward = false;          // It owns x.
  ValueId halo = kNone;
  ValueId own = kNone;      // Only with `filter`.
  ValueId weights = kNone;  // Only with `image`.
  DType dtype;
  int rank;
  int64_t images;
  int64_t groups;
  int64_t own_channels;
  int64_t halo_channels;
  Axis down;
  Axis across;
};

}  // namespace sednn::gpu::convolutions
