#include "cuda/codegen/convolutions/geometry.h"

#include <algorithm>
#include <cmath>

#include "dnn/compiler/engine.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu::convolutions {
namespace {

// Pixels and tiles are counted in 32-bit integers.
constexpr int64_t kMostPixels = int64_t{1} << 28;
constexpr int64_t kLongestReach = 256;
constexpr int64_t kLargestStride = 4;
constexpr int64_t kLongestTile = 512;
constexpr int64_t kLeastCopyBytes = 4;  // Of an asynchronous copy.

Axis AxisOf(const ConvOp& op, const ConvTensors<TensorType>& t, int n,
            bool backward) {
  Axis axis = {.own = t.y.dims[2 + n],
               .halo = t.x.dims[2 + n],
               .taps = t.w.dims[2 + n],
               .step = op.stride[n],
               .dilation = op.dilation[n],
               .padding = op.padding[n],
               .reversed = op.flip != backward};
  if (backward) {
    std::swap(axis.own, axis.halo);
    std::swap(axis.step, axis.spread);
    axis.padding = (axis.taps - 1) * axis.dilation - axis.padding;
  }
  return axis;
}

// The sizes that cut `length` into nearly equal tiles.
Dims EvenTiles(int64_t length, int64_t unit) {
  Dims sizes;
  for (int64_t size = unit; size <= kLongestTile && size - unit < length;
       size += unit) {
    if (size == RoundUp(CeilDiv(length, CeilDiv(length, size)), unit))
      sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

std::optional<ConvTensors<TensorType>> TypesOf(const Graph& graph,
                                               const Node& node) {
  const auto* const op = node.op.As<ConvOp>();
  if (op == nullptr || op->stride.size() > 2) return std::nullopt;
  return op->Roles(graph.type(node.operands[0]), graph.type(node.operands[1]),
                   graph.type(node.results[0]));
}

bool FusesAround(const Graph& graph, const Node& anchor, int place,
                 const Node& node) {
  // That is a copy between layouts, which a loop does better.
  if (node.op.name() == "identity") return false;
  return place == Engine::kEpilogue ? FusesAfter(graph, anchor, node)
                                    : node.op.kind() == OpKind::kPointwise;
}

bool AreBothGradients(const Graph& graph, const Node& a, const Node& b) {
  const auto of_a = TypesOf(graph, a);
  const auto of_b = TypesOf(graph, b);
  if (!of_a || !of_b) return false;
  const auto settings = [](const Node& node) {
    const ConvOp& op = *node.op.As<ConvOp>();
    const ValueId dy = op.Roles(node.operands[0], node.operands[1], kNone).y;
    return std::tuple(dy, op.stride, op.padding, op.dilation, op.groups,
                      op.flip);
  };
  return std::set{a.op.As<ConvOp>()->pass, b.op.As<ConvOp>()->pass} ==
             std::set{ConvOp::kDgrad, ConvOp::kWgrad} &&
         settings(a) == settings(b) && of_a->x.dims == of_b->x.dims &&
         of_a->w.dims == of_b->w.dims;
}

absl::StatusOr<Geometry> Geometry::Of(const Piece& piece, bool filter_owns_x) {
  const Graph& graph = piece.graph;
  const Node& head = piece.Head();
  const auto types = TypesOf(graph, head);
  if (!types) return Decline("takes convolutions in one or two dimensions");
  const ConvOp& op = *head.op.As<ConvOp>();
  Geometry g = {.dtype = graph.type(head.operands[0]).dtype,
                .rank = types->x.rank(),
                .images = types->x.dims[0],
                .groups = op.groups};
  g.backward =
      op.pass == ConvOp::kDgrad || (op.pass == ConvOp::kWgrad && filter_owns_x);
  for (const Node* node : piece.Work()) {
    if (node->op.kind() != OpKind::kAnchor) continue;
    if (node != &head && (!filter_owns_x || (g.image && g.filter) ||
                          !AreBothGradients(graph, head, *node)))
      return Decline("does not fuse %s with %s", head.op.name(),
                     node->op.name());
    if (node->op.As<ConvOp>()->pass == ConvOp::kWgrad) {
      g.filter = node;
      g.halo = node->operands[filter_owns_x];
      g.own = node->operands[!filter_owns_x];
    } else {
      g.image = node;
      g.halo = node->operands[0];
      g.weights = node->operands[1];
    }
  }
  if (g.image) g.reductions = EpilogueReductions(graph, *g.image);
  RETURN_IF_ERROR(CheckFollowers(piece, g.reductions.nodes()));
  g.own_channels = (g.backward ? types->x : types->y).dims[1];
  g.halo_channels = (g.backward ? types->y : types->x).dims[1];
  if (g.rank == 4) g.down = AxisOf(op, *types, 0, g.backward);
  g.across = AxisOf(op, *types, g.rank - 3, g.backward);
  for (const Axis& axis : {g.down, g.across}) {
    if (axis.Span(1) > kLongestReach ||
        std::abs(axis.padding) > kLongestReach ||
        axis.step * axis.spread > kLargestStride)
      return Decline(
          "takes windows and padding up to %d pixels, and strides up to %d",
          kLongestReach, kLargestStride);
  }
  if (std::max({g.images * g.down.own * g.across.own,
                g.down.halo * g.across.halo, g.own_channels * g.taps(),
                g.halo_channels}) > kMostPixels)
    return Decline("counts pixels and channels up to 2^28");
  return g;
}

int64_t Geometry::Tiles(const TileShape& tile) const {
  return images * CeilDiv(down.own, tile.rows) *
         CeilDiv(across.own, tile.columns);
}

int64_t Geometry::BufferBytes(const TileShape& tile, const Slice& slice) const {
  return BytesOf(dtype, RoundUp(HaloPixels(tile) * slice.halo_pitch, 8) +
                            RoundUp(tile.pixels() * slice.own_pitch, 8));
}

std::pair<TileShape, double> Geometry::CheapestTile(
    const TileShape& unit, int64_t slices, int64_t multiprocessors,
    absl::FunctionRef<double(const TileShape&)> cost) const {
  std::pair<TileShape, double> best = {unit, INFINITY};
  const Dims widths = EvenTiles(across.own, unit.columns);
  for (const int64_t rows : EvenTiles(down.own, unit.rows)) {
    for (const int64_t columns : widths) {
      const TileShape tile = {rows, columns};
      const double total =
          cost(tile) *
          static_cast<double>(CeilDiv(Tiles(tile) * slices, multiprocessors));
      if (total < best.second) best = {tile, total};
    }
  }
  return best;
}

Index Geometry::Locate(const Index& at) const {
  return rank == 4 ? Index{at[0], at[3], at[1], at[2]}
                   : Index{at[0], at[3], at[2]};
}

void Geometry::Declare(Emitter& e, const TileShape& tile, const Slice& slice,
                       int lanes) const {
  e.Line("using Element = ", StoredType(dtype), ";");
  for (const auto& [name, a, size] : {std::tuple("Down", down, tile.rows),
                                      {"Across", across, tile.columns}}) {
    e.Line(absl::StrFormat(
        "using %s = convolutions::Axis<%d, %d, %d, %d, %d, %d, %v>;", name,
        size, a.taps, a.step, a.spread, a.dilation, a.padding, a.reversed));
  }
  // A prologue needs registers of its own for each vector.
  const bool computes = e.graph().producer(halo) != nullptr;
  ConstantMember(e, "int", "kStageBatch", computes ? 4 : 8);
  ConstantMember(e, "int", "kStageLanes", lanes);
  ConstantMember(e, "int", "kOwnChannels", slice.own_channels);
  ConstantMember(e, "int", "kHaloChannels", slice.halo_channels);
  ConstantMember(e, "int", "kOwnPitch", slice.own_pitch);
  ConstantMember(e, "int", "kHaloPitch", slice.halo_pitch);
  SizeMethod(e, "slices", CeilDiv(own_channels, slice.own_channels));
  SizeMethod(e, "images", images);
  const auto declare = [&](std::string_view side, std::string_view name,
                           ValueId id, const Dims& dims) {
    SizeMethod(e, absl::StrCat(side, "_height"), dims[1]);
    SizeMethod(e, absl::StrCat(side, "_width"), dims[2]);
    SizeMethod(e, absl::StrCat(side, "_channels"), dims[3]);
    if (id == kNone) return;
    bool copies = false;
    Method(
        e,
        {.name = absl::StrCat("Load", name), .extents = dims, .lanes = lanes},
        [&](const Index& at) {
          const std::string address = e.AddressOf(id, Locate(at));
          copies = !address.empty() && BytesOf(dtype, lanes) >= kLeastCopyBytes;
          e.Line("return ", copies ? address : e.Packed(id, Locate(at)), ";");
        });
    ConstantMember(e, "bool", absl::StrCat("kCopies", name), copies);
  };
  declare("own", "Own", own, {images, down.own, across.own, own_channels});
  declare("halo", "Halo", halo,
          {images, down.halo, across.halo, halo_channels});
}

void Geometry::WriteFinish(Emitter& e, int lanes) const {
  FinishMethod(
      e,
      {.name = "Finish",
       .extents = {images, down.own, across.own, own_channels},
       .lanes = lanes,
       .after =
           reductions.empty() ? "" : EpilogueReductions::Parameters(lanes)},
      {image->results[0]}, [&](const Index& at) { return Locate(at); },
      [&](const FollowerIndices& indices) {
        reductions.Accumulate(e, indices);
      });
}

}  // namespace sednn::gpu::convolutions
