// Writes the problem for cuda/device/convolutions/small_groups.cuh.
#include <algorithm>
#include <cmath>

#include "cuda/codegen/convolutions/geometry.h"
#include "cuda/codegen/scheme.h"
#include "cuda/runtime/launch.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace convolutions {
namespace {

constexpr int kUnit = 8;
constexpr int64_t kWidestGroup = 64;
constexpr int64_t kMostUnits = 128;  // The loop over them is unrolled.
constexpr int64_t kMostSumsOfLane = 128;
constexpr int64_t kMostWarps = 16;

// A plan, knob by knob.
struct GroupsBlock {
  int64_t groups;
  TileShape tile;
  int64_t warps;
};

// Without groups, that is a first layer, whose few channels were widened.
bool HasSmallGroups(const Graph& graph, const Node& node) {
  const auto t = TypesOf(graph, node);
  if (!t) return false;
  const DType dtype = graph.type(node.operands[0]).dtype;
  const int64_t groups = node.op.As<ConvOp>()->groups;
  const int64_t inputs = t->w.dims[1];
  const int64_t filters = t->w.dims[0] / groups;
  return (dtype == kBF16 || dtype == kF16) && inputs % kUnit == 0 &&
         filters % kUnit == 0 && std::max(inputs, filters) <= kWidestGroup &&
         (groups > 1 || (inputs <= 32 && Product(Spatial(t->w.dims)) > 1));
}

int64_t UnitsOf(const Geometry& g) {
  return g.taps() * g.halo_channels / g.groups / kUnit;
}
int64_t ColumnTilesOf(const Geometry& g) {
  return g.own_channels / g.groups / kUnit;
}

// An odd count of vectors spreads 8 pixels over all banks.
Slice SliceOfGroups(const Geometry& g, int64_t groups) {
  const int64_t own = g.own_channels / g.groups * groups;
  const int64_t halo = g.halo_channels / g.groups * groups;
  return {own, halo, own | kUnit, halo | kUnit};
}

int64_t SharedBytesOf(const Geometry& g, const GroupsBlock& b) {
  const Slice slice = SliceOfGroups(g, b.groups);
  const int64_t filters = g.backward ? slice.halo_channels : slice.own_channels;
  const int64_t inputs =
      (g.backward ? g.own_channels : g.halo_channels) / g.groups;
  return g.BufferBytes(b.tile, slice) +
         BytesOf(g.dtype,
                 g.image ? filters * (g.taps() * inputs | kUnit) : kUnit);
}

int64_t SumsOfLane(const Geometry& g, const GroupsBlock& b) {
  const int64_t products =
      g.image ? 2 : CeilDiv(CeilDiv(UnitsOf(g), 2), b.warps / b.groups);
  return 4 * products * ColumnTilesOf(g);
}

class SmallGroupsScheme final : public Scheme {
 public:
  explicit SmallGroupsScheme(DeviceDescription device)
      : Scheme(SchemeId::kSmallGroups, {std::begin(kKnobs), std::end(kKnobs)}),
        device_(std::move(device)) {}

  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    return HasSmallGroups(graph, anchor) && place != Engine::kSibling &&
           FusesAround(graph, anchor, place, node);
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    if (!HasSmallGroups(piece.graph, piece.Head())) return Decline("");
    ASSIGN_OR_RETURN(const Geometry g, Geometry::Of(piece, false));
    std::vector<Plan> plans;
    absl::Status refusal;
    for (const int resident : {3, 2, 1}) {
      if (resident == 1 && !plans.empty()) break;
      const GroupsBlock b =
          BlockFor(g, resident, Multiprocessors(piece, device_));
      Plan plan = PlanWith({b.groups, b.tile.rows, b.tile.columns, b.warps});
      plan.notes = {"TENSOR_CORE"};
      // Without groups, cuDNN has good kernels.
      plan.slowdown = g.groups > 1 ? 0.95 : 1.5;
      refusal = Emit(piece, plan).status();
      if (refusal.ok() && Resident(g, b) >= resident &&
          std::ranges::count(plans, plan) == 0)
        plans.push_back(plan);
    }
    if (plans.empty()) return refusal;
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (!HasSmallGroups(piece.graph, piece.Head()))
      return Decline("has no such plan");
    ASSIGN_OR_RETURN(const Geometry g, Geometry::Of(piece, false));
    const auto knob = [&](int n) { return kKnobs[n].In(plan); };
    const GroupsBlock b = {knob(0), {knob(1), knob(2)}, knob(3)};
    RETURN_IF_ERROR(Check(g, b));
    if (!g.reductions.empty()) return Decline("does not fuse reductions");
    if (g.image && piece.graph.type(g.image->results[0]).dtype != g.dtype)
      return Decline("gives images only in the type of its operands");
    const int resident = Resident(g, b);
    const int64_t slices = CeilDiv(g.groups, b.groups);
    const int64_t workers = std::clamp<int64_t>(
        int64_t{resident} * Multiprocessors(piece, device_) / slices, 1,
        g.Tiles(b.tile));
    const int threads = static_cast<int>(b.warps) * kWarpSize;
    const Dims filter = {
        g.backward ? g.halo_channels : g.own_channels, g.down.taps,
        g.across.taps,
        (g.backward ? g.own_channels : g.halo_channels) / g.groups};
    Emitter e(piece, 1);
    e.Include("convolutions/small_groups.cuh");
    e.SpendRegisters(resident);
    g.Declare(e, b.tile, SliceOfGroups(g, b.groups), kUnit);
    ConstantMember(e, "int", "kThreads", threads);
    ConstantMember(e, "int", "kGroups", b.groups);
    KernelSources kernels(1);
    if (g.image) {
      ConstantMember(e, "bool", "kBackward", g.backward);
      g.WriteFinish(e, kUnit);
      Method(e, {.name = "LoadFilter", .extents = filter, .lanes = kUnit},
             [&](const Index& at) {
               e.Line("return ", e.Packed(g.weights, g.Locate(at)), ";");
             });
    } else {
      ConstantMember(e, "int", "kWarpsOfGroup", b.warps / b.groups);
      ASSIGN_OR_RETURN(
          kernels.emplace_back(),
          EmitCombineParts(
              piece, {g.filter->results[0], filter, workers, 4},
              [&](Emitter&, const Index& at) { return g.Locate(at); }));
    }
    if (e.scatters()) return Decline("needs its tensors channels-last");
    ASSIGN_OR_RETURN(
        kernels[0],
        e.FinishProblem(g.image ? "SmallGroupsImage" : "SmallGroupsFilter",
                        {.blocks = slices * workers,
                         .threads_per_block = threads,
                         .shared_bytes = SharedBytesOf(g, b),
                         .overlaps = true},
                        kernels.back().workspace_size));
    return kernels;
  }

 private:
  static constexpr Knob kKnobs[] = {CountKnob(0, 1, kMostWarps),
                                    CountKnob(1, 1, 512), CountKnob(2, 1, 512),
                                    CountKnob(3, 1, kMostWarps)};

  int Resident(const Geometry& g, const GroupsBlock& b) const {
    const int64_t registers =
        RoundUp(std::max<int64_t>(SumsOfLane(g, b) + 48, 64), 8);
    int blocks = static_cast<int>(
        std::clamp<int64_t>(65536 / (registers * b.warps * kWarpSize), 1, 8));
    while (blocks > 1 && SharedBytesOf(g, b) > SharedBytesFor(blocks, device_))
      --blocks;
    return blocks;
  }

  absl::Status Check(const Geometry& g, const GroupsBlock& b) const {
    if (b.tile.rows % g.down.spread != 0 ||
        b.tile.columns % g.across.spread != 0 || b.warps * 4 < b.groups ||
        (g.filter && b.warps % b.groups != 0))
      return Decline("has no such plan");
    if (UnitsOf(g) > kMostUnits ||
        SharedBytesOf(g, b) > SharedBytesFor(1, device_) ||
        SumsOfLane(g, b) >
            std::min(kMostSumsOfLane, 65536 / (b.warps * kWarpSize) - 40))
      return Decline("a group's filters do not fit in a block");
    return absl::OkStatus();
  }

  // Of so many groups. A filter's sums must fit in their registers.
  static int64_t WarpsFor(const Geometry& g, int64_t groups) {
    constexpr int64_t kUsual = 8;
    constexpr int64_t kComfortableSums = 72;
    if (g.image) return kUsual;
    const int64_t steps = CeilDiv(UnitsOf(g), 2);
    const int64_t of_warp =
        std::min(std::max<int64_t>(kComfortableSums / 4 / ColumnTilesOf(g), 1),
                 CeilDiv(steps, std::max<int64_t>(kUsual / groups, 1)));
    return groups * CeilDiv(steps, of_warp);
  }

  // The cheapest of which a multiprocessor holds `resident`.
  GroupsBlock BlockFor(const Geometry& g, int resident,
                       int64_t multiprocessors) const {
    const TileShape unit = {g.down.spread, g.across.spread};
    GroupsBlock best = {1, unit, std::min(WarpsFor(g, 1), kMostWarps)};
    double least = INFINITY;
    for (int64_t groups = 1; groups <= std::min(g.groups, kMostWarps);
         ++groups) {
      const int64_t warps = WarpsFor(g, groups);
      if (warps > kMostWarps && groups > 1) break;
      const Slice slice = SliceOfGroups(g, groups);
      // In clocks. A pixel's channels come in whole sectors, with one to spare.
      const auto cost = [&](const TileShape& tile) -> double {
        if (Resident(g, {groups, tile, std::min(warps, kMostWarps)}) < resident)
          return INFINITY;
        const int64_t runs = CeilDiv(tile.pixels(), 32) * groups;
        const int64_t moved =
            g.HaloPixels(tile) / unit.pixels() * (slice.halo_channels + 16) +
            tile.pixels() * (slice.own_channels + 16);
        return static_cast<double>(CeilDiv(moved, 16) + 600 +
                                   (g.image ? RoundUp(runs, warps) : runs) *
                                       UnitsOf(g) * (4 + ColumnTilesOf(g)));
      };
      const auto [tile, total] = g.CheapestTile(unit, CeilDiv(g.groups, groups),
                                                multiprocessors, cost);
      if (total >= least) continue;
      least = total;
      best = {groups, tile, std::min(warps, kMostWarps)};
    }
    return best;
  }

  DeviceDescription device_;
};

}  // namespace
}  // namespace convolutions

std::unique_ptr<Scheme> MakeSmallGroupsScheme(const DeviceDescription& device) {
  return std::make_unique<convolutions::SmallGroupsScheme>(device);
}

}  // namespace sednn::gpu
