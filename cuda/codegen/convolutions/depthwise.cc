// Writes the problem for cuda/device/convolutions/depthwise.cuh.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/codegen/convolutions/geometry.h"
#include "cuda/codegen/scheme.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/rewriter.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace convolutions {
namespace {

constexpr int64_t kMostTapsAcross = 32;
constexpr int64_t kMostFilterSums = 128;  // In a thread's registers.

// A plan, knob by knob.
struct DepthwiseBlock {
  int64_t lanes;
  TileShape patch;
  int64_t channels;
  TileShape tile;
  int64_t threads;
};

bool IsDepthwise(const Graph& graph, const Node& node) {
  const auto t = TypesOf(graph, node);
  if (!t) return false;
  const DType dtype = graph.type(node.operands[0]).dtype;
  return (dtype == kBF16 || dtype == kF16 || dtype == kF32) &&
         t->w.dims[1] == 1 && t->x.dims[1] > 1 && t->y.dims[1] == t->x.dims[1];
}

absl::StatusOr<Piece> WithStatisticsAsSums(Piece piece) {
  ASSIGN_OR_RETURN(piece.graph, Decompose(piece.graph, [&](NodeId id) {
                     return piece.graph.nodes()[id].op.As<GenstatsOp>() !=
                            nullptr;
                   }));
  return piece;
}

int64_t StageLanes(const Geometry& g) {
  return std::gcd<int64_t>(g.own_channels, kFullAlignment / ByteWidth(g.dtype));
}

Slice SliceOf(const Geometry& g, int64_t channels) {
  return {channels, channels, g.filter ? channels : 0, channels};
}

int64_t SharedBytes(const Geometry& g, const DepthwiseBlock& b) {
  return std::max(
      g.BufferBytes(b.tile, SliceOf(g, b.channels)) +
          (g.image ? BytesOf(kF32, g.taps() * b.channels) : 0),
      BytesOf(kF32, b.threads * b.lanes * (g.filter ? g.across.taps : 1)));
}

// A guess at those that a thread needs.
int64_t Registers(const Geometry& g, const DepthwiseBlock& b) {
  const int64_t patches = (g.image != nullptr) + (g.filter != nullptr);
  const int64_t line =
      std::min(g.across.Span(b.patch.columns) / g.across.spread,
               b.patch.columns * g.across.taps);
  const int64_t arrays =
      b.lanes * (patches * b.patch.pixels() + line +
                 std::ssize(g.reductions.nodes()) + (g.filter ? g.taps() : 0));
  return std::clamp<int64_t>(
      RoundUp(arrays + (g.filter ? 32 : 0) + 10 * b.lanes, 8), 64, 248);
}

// Whole 32-byte sectors, of about a cache line, that leave no slice short.
int64_t SliceChannels(const Geometry& g) {
  const int64_t line = 128 / ByteWidth(g.dtype);
  const int64_t sector = 32 / ByteWidth(g.dtype);
  for (int64_t channels = line; channels >= 2 * sector; channels -= sector) {
    if (g.own_channels % channels == 0) return channels;
  }
  return RoundUp(CeilDiv(g.own_channels, CeilDiv(g.own_channels, line)),
                 StageLanes(g));
}

// The widths that waste about the least, at the image's edge and in the halo.
Dims PatchColumns(const Axis& across, int64_t most) {
  const auto cost = [&](int64_t columns) {
    return CeilDiv(across.own, columns) *
           (columns * across.taps + across.Span(columns));
  };
  Dims widths;
  for (int64_t n = across.spread; n <= most; n += across.spread)
    widths.insert(widths.begin(), n);
  const int64_t least = cost(std::ranges::min(widths, {}, cost));
  std::erase_if(widths, [&](int64_t n) { return 100 * cost(n) > 102 * least; });
  return widths;
}

class DepthwiseScheme final : public Scheme {
 public:
  explicit DepthwiseScheme(DeviceDescription device)
      : Scheme(SchemeId::kDepthwise, {std::begin(kKnobs), std::end(kKnobs)}),
        device_(std::move(device)) {}

  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    if (!IsDepthwise(graph, anchor)) return false;
    if (place == Engine::kSibling) return AreBothGradients(graph, anchor, node);
    return FusesAround(graph, anchor, place, node) ||
           (place == Engine::kEpilogue &&
            (ReducesAfter(graph, anchor, node) || node.op.As<GenstatsOp>()));
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& whole) const override {
    if (!IsDepthwise(whole.graph, whole.Head())) return Decline("");
    ASSIGN_OR_RETURN(const Piece piece, WithStatisticsAsSums(whole));
    ASSIGN_OR_RETURN(const Geometry g, Geometry::Of(piece, true));
    std::vector<Plan> plans;
    absl::Status refusal;
    // Each is the best for some sizes, as threads and as a patch's rows.
    constexpr std::pair<int, int> kOfImage[] = {{256, 2}, {192, 2}, {192, 1}};
    constexpr std::pair<int, int> kOfFilter[] = {{128, 1}, {256, 2}, {192, 1}};
    for (const auto& [threads, rows] : g.filter ? kOfFilter : kOfImage) {
      const DepthwiseBlock b =
          BlockFor(g, threads, rows, Multiprocessors(piece, device_));
      Plan plan = PlanWith({b.lanes, b.patch.rows, b.patch.columns, b.channels,
                            b.tile.rows, b.tile.columns, b.threads});
      plan.slowdown = 0.95;
      refusal = Emit(piece, plan).status();
      if (refusal.ok() && std::ranges::count(plans, plan) == 0)
        plans.push_back(plan);
    }
    if (plans.empty()) return refusal;
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& whole,
                                     const Plan& plan) const override {
    if (!IsDepthwise(whole.graph, whole.Head()))
      return Decline("has no such plan");
    ASSIGN_OR_RETURN(const Piece piece, WithStatisticsAsSums(whole));
    ASSIGN_OR_RETURN(const Geometry g, Geometry::Of(piece, true));
    const auto knob = [&](int n) { return kKnobs[n].In(plan); };
    const DepthwiseBlock b = {
        knob(0), {knob(1), knob(2)}, knob(3), {knob(4), knob(5)}, knob(6)};
    RETURN_IF_ERROR(Check(g, b));
    const int resident = Resident(g, b);
    const int64_t slices = CeilDiv(g.own_channels, b.channels);
    // Only sums over pixels need blocks that last.
    const int64_t workers =
        !g.filter && g.reductions.empty()
            ? g.Tiles(b.tile)
            : std::clamp<int64_t>(
                  int64_t{resident} * Multiprocessors(piece, device_) / slices,
                  1, g.Tiles(b.tile));
    Emitter e(piece, 1);
    e.Include("convolutions/depthwise.cuh");
    e.SpendRegisters(resident);
    g.Declare(e, b.tile, SliceOf(g, b.channels),
              static_cast<int>(StageLanes(g)));
    ConstantMember(e, "int", "kThreads", b.threads);
    ConstantMember(e, "int", "kPatchLanes", b.lanes);
    ConstantMember(e, "int", "kPatchRows", b.patch.rows);
    ConstantMember(e, "int", "kPatchColumns", b.patch.columns);
    ConstantMember(e, "bool", "kGivesImage", g.image != nullptr);
    ConstantMember(e, "bool", "kGivesFilter", g.filter != nullptr);
    if (g.image) {
      Method(e, "Weight", {g.own_channels, g.down.taps, g.across.taps}, false,
             [&](const Index& at) {
               Return(e, g.weights, g.Locate(Joined(at, {0})));
             });
      g.WriteFinish(e, static_cast<int>(b.lanes));
    }
    if (e.scatters()) return Decline("needs its images channels-last");
    KernelSources kernels(1);
    if (g.filter) {
      ASSIGN_OR_RETURN(
          kernels.emplace_back(),
          EmitCombineParts(piece,
                           {g.filter->results[0],
                            {g.down.taps, g.across.taps, g.own_channels},
                            workers},
                           [&](Emitter&, const Index& at) {
                             return g.Locate({at[2], at[0], at[1], 0});
                           }));
    }
    const std::vector<Parts> reductions =
        g.reductions.Place(piece.graph, kernels.back().workspace_size,
                           [&](ResultFor) { return workers; });
    g.reductions.Declare(e, reductions);
    for (const Parts& parts : reductions) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), EmitCombineParts(piece, parts));
    }
    ASSIGN_OR_RETURN(
        kernels[0],
        e.FinishProblem("Depthwise",
                        {.blocks = slices * workers,
                         .threads_per_block = static_cast<int>(b.threads),
                         .shared_bytes = SharedBytes(g, b),
                         .overlaps = true},
                        kernels.back().workspace_size));
    return kernels;
  }

 private:
  static constexpr Knob kKnobs[] = {{.key = 0, .least = 1, .most = 8},
                                    CountKnob(1, 1, 4),
                                    CountKnob(2, 1, 16),
                                    CountKnob(3, 1, 256),
                                    CountKnob(4, 1, 512),
                                    CountKnob(5, 1, 512),
                                    CountKnob(6, 32, 512)};

  int Resident(const Geometry& g, const DepthwiseBlock& b) const {
    int blocks = static_cast<int>(
        std::clamp<int64_t>(65536 / (Registers(g, b) * b.threads), 1, 16));
    while (blocks > 1 && SharedBytes(g, b) > SharedBytesFor(blocks, device_))
      --blocks;
    return blocks;
  }

  absl::Status Check(const Geometry& g, const DepthwiseBlock& b) const {
    if (g.across.taps > kMostTapsAcross ||
        (g.filter && g.taps() * b.lanes > kMostFilterSums))
      return Decline(
          "takes windows %d wide, and for the filter's gradient %d taps",
          kMostTapsAcross, kMostFilterSums);
    if (SharedBytes(g, b) > SharedBytesFor(1, device_))
      return Decline("its window does not fit in shared memory");
    if (g.own_channels % b.lanes != 0 ||
        b.channels % std::max(b.lanes, StageLanes(g)) != 0 ||
        b.patch.rows % g.down.spread != 0 ||
        b.patch.columns % g.across.spread != 0 ||
        b.tile.rows % b.patch.rows != 0 ||
        b.tile.columns % b.patch.columns != 0 || b.threads % kWarpSize != 0 ||
        b.threads * std::min(b.lanes, StageLanes(g)) < b.channels)
      return Decline("has no such plan");
    return absl::OkStatus();
  }

  // With about so many threads, and patches of so many rows.
  DepthwiseBlock BlockFor(const Geometry& g, int64_t threads, int64_t rows,
                          int64_t multiprocessors) const {
    // Few lanes leave room for more warps, which gains more than wide accesses.
    const bool narrow = g.filter && 2 * g.taps() > kMostFilterSums;
    DepthwiseBlock b = {
        .lanes = std::gcd<int64_t>(g.own_channels, narrow ? 1 : 2),
        .channels = SliceChannels(g),
        .threads = threads};
    b.patch.rows = std::max(g.down.own > 1 ? rows : 1, g.down.spread);
    const int64_t most =
        g.across.step > 1 || (g.filter && b.patch.rows > 1) ? 4 : 8;
    std::vector<std::pair<DepthwiseBlock, double>> blocks;
    for (const int64_t columns : PatchColumns(g.across, most)) {
      b.patch.columns = columns;
      blocks.push_back(WithCheapestTile(g, b, multiprocessors));
    }
    return std::ranges::min(blocks, {}, [](auto& x) { return x.second; }).first;
  }

  // It has as much shared memory as lets the registers be used. Gives its cost.
  std::pair<DepthwiseBlock, double> WithCheapestTile(
      const Geometry& g, const DepthwiseBlock& b,
      int64_t multiprocessors) const {
    const int64_t threads = b.threads;
    const int64_t vectors = b.channels / b.lanes;
    const auto with_tile = [&](const TileShape& tile) {
      DepthwiseBlock block = b;
      block.tile = tile;
      const int64_t patches = tile.pixels() / b.patch.pixels();
      const int64_t turns =
          CeilDiv(patches, std::max<int64_t>(threads / vectors, 1));
      block.threads = std::max<int64_t>(
          RoundUp(CeilDiv(patches, turns) * vectors, kWarpSize), 64);
      return block;
    };
    const int64_t room =
        SharedBytesFor(static_cast<int>(std::max<int64_t>(
                           65536 / (Registers(g, b) * threads), 1)),
                       device_);
    // In instructions of a thread.
    const auto cost = [&](const TileShape& tile) -> double {
      const DepthwiseBlock block = with_tile(tile);
      if (SharedBytes(g, block) > room) return INFINITY;
      const int64_t turns =
          CeilDiv(tile.pixels() / b.patch.pixels(), block.threads / vectors);
      const int64_t spread = g.down.spread * g.across.spread;
      const int64_t staging = 12 * g.HaloPixels(tile) / spread * b.channels;
      const int64_t of_element = g.taps() / spread + 12;
      return static_cast<double>(staging +
                                 turns * block.threads * b.lanes *
                                     b.patch.pixels() * of_element +
                                 200 * threads);
    };
    const auto [tile, total] = g.CheapestTile(
        b.patch, CeilDiv(g.own_channels, b.channels), multiprocessors, cost);
    return {with_tile(tile), total};
  }

  DeviceDescription device_;
};

}  // namespace
}  // namespace convolutions

std::unique_ptr<Scheme> MakeDepthwiseScheme(const DeviceDescription& device) {
  return std::make_unique<convolutions::DepthwiseScheme>(device);
}

}  // namespace sednn::gpu
