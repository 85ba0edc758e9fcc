// Writes the problem for cuda/device/products/hopper.
#include "cuda/codegen/scheme.h"

#include <numeric>

#include "cuda/codegen/loops/atomic_scatter.h"
#include "cuda/codegen/products/hopper/routing.h"
#include "cuda/codegen/products/hopper/tilings.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace products {
namespace {

// The members of `Tiling`.
constexpr Knob kMultipliersKnob = CountKnob(0, 1, 2);
constexpr Knob kTileColumnsKnob = CountKnob(1, 64, 256);
constexpr Knob kClusterKnob = CountKnob(2, 1, 2);
constexpr Knob kPartsKnob = CountKnob(3, 1, 128);
constexpr Knob kFinishersKnob = CountKnob(4, 1, 2);

void DeclareBlock(Emitter& e, const Tiling& t, const BlockShape& s) {
  e.Line("using Staged = ", StoredType(s.staged), ";");
  for (const auto& [name, value] :
       std::initializer_list<std::pair<std::string_view, int64_t>>{
           {"kMultipliers", t.multipliers},
           {"kFinishers", t.finishers},
           {"kColumns", t.columns},
           {"kCluster", t.cluster},
           {"kSlots", s.slots},
           {"kStages", s.stages},
           {"kSharedBytes", s.shared_bytes},
           {"kLaunchRegisters", s.launch_registers},
           {"kLoaderRegisters", s.loader_registers},
           {"kMultiplierRegisters", s.multiplier_registers},
           {"kFinisherRegisters", s.finisher_registers}})
    ConstantMember(e, "int", name, value);
  ConstantMember(e, "bool", "kSplit", t.parts > 1);
  SizeMethod(e, "parts", t.parts);
}

void DeclareOperands(Emitter& e, const HopperProblem& p) {
  for (const auto& [name, m] : {std::pair("A", &p.a), {"B", p.b.data()}}) {
    e.Line("using ", name, " = ", StoredType(m->dtype), ";");
    ConstantMember(e, "Major", absl::StrCat("kMajor", name),
                   m->along_depth ? "kMajorK" : "kMajorMN");
    ConstantMember(e, "bool", absl::StrCat("kBatched", name), m->batched);
  }
  ConstantMember(e, "bool", "kGathers", p.gather != nullptr);
  if (p.gather != nullptr) {
    DeclareGather(e, *p.gather);
  } else {
    e.Line("DEVICE MappedRows a() const { return ",
           p.a.map.Write(e, p.a.operand), "; }");
  }
  std::vector<std::string> maps;
  maps.reserve(p.b.size());
  for (const Matrices& b : p.b)
    maps.push_back("MappedRows" + b.map.Write(e, b.operand));
  e.Line("DEVICE MappedRows b(int band, int product) const { return ",
         Choice("band * kProducts + product", maps), "; }");
}

void DeclareGroups(Emitter& e, const HopperProblem& p) {
  constexpr std::string_view kNames[] = {"kNoGroups", "kGroupedRows",
                                         "kGroupedDepth"};
  ConstantMember(e, "auto", "kGrouping",
                 absl::StrCat("products::", kNames[p.grouping]));
  if (p.grouping == HopperProblem::kNoGroups) return;
  const Node& head = e.piece().Head();
  SizeMethod(e, "groups", p.groups);
  SizeMethod(e, "weights", e.graph().type(head.operands[1]).dims[0]);
  Method(e, "Offset", {p.groups}, false,
         [&](const Index& at) { Return(e, head.operands[2], at); });
}

void DeclareScales(Emitter& e, const HopperProblem& p) {
  ConstantMember(e, "bool", "kScaled", p.a.dequantize != nullptr);
  if (p.a.dequantize == nullptr) return;
  // `index` has the result's batch axes, and the operand's last two.
  const auto scale = [&](const Matrices& m, int operand, const Index& index) {
    const Dims& dims = e.graph().type(e.piece().Head().operands[operand]).dims;
    Index at = Permute(Broadcasted(index, dims), m.order);
    const Dims& block = m.dequantize->op.As<BlockDequantizeOp>()->block;
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = e.DivMod(at[axis], block[axis]).first;
    Return(e, m.dequantize->operands[1], at);
  };
  Method(e, "ScaleA", {p.batches, p.rows, p.depth}, false,
         [&](const Index& at) { scale(p.a, 0, p.Locate(e, p.bands[0], at)); });
  Method(e, "ScaleB", {p.batches, p.columns[0], p.depth}, false,
         [&](const Index& at) {
           Index index = p.Locate(e, p.bands[0], {at[0], 0, at[1]});
           index.end()[-2] = at[2];
           scale(p.b[0], 1, index);
         });
}

void WritePrefetch(Emitter& e, const HopperProblem& p, const Tiling& t) {
  Method(e,
         {.name = "PrefetchRow",
          .extents = {p.batches, p.rows, p.columns[0]},
          .after = "int count"},
         [&](const Index& at) {
           if (t.parts > 1) return;
           for (const auto& [operand, strides] : p.prefetched) {
             const Affine offset =
                 e.Rejoined(Offset(p.Locate(e, p.bands[0], at), strides));
             e.Line("Prefetch(p", operand, " + (", e.Text(offset),
                    "), count * sizeof(*p", operand, "));");
           }
         });
}

// As cuda/device/products/hopper/partials.cuh stores them.
std::vector<Parts> PlaceReductions(const Piece& piece, const HopperProblem& p,
                                   const Tiling& t, const BlockShape& block) {
  const int warps = 4 * t.finishers;
  // The columns that a warp's lanes take side by side.
  const int run = p.lanes * std::gcd(t.columns / p.products() / p.lanes, 32);
  return p.reductions.Place(piece.graph, 0, [&](ResultFor kind) {
    if (kind == ResultFor::kAll) return warps * block.blocks;
    if (kind == ResultFor::kRow) return CeilDiv(p.columns[0], run);
    return 2 * warps * p.batches * CeilDiv(p.rows, int64_t{64} * t.multipliers);
  });
}

// Puts the product between the kernels that make and round its scatter's sums.
absl::StatusOr<KernelSources> WithScatterSums(const Piece& piece,
                                              const HopperProblem& p,
                                              KernelSource product) {
  const ScatterSums sums(piece, *p.scatter);
  KernelSources kernels;
  ASSIGN_OR_RETURN(kernels.emplace_back(), sums.Widen(p.lanes));
  kernels.push_back(std::move(product));
  ASSIGN_OR_RETURN(kernels.emplace_back(), sums.Narrow(p.lanes));
  return kernels;
}

class HopperProductScheme final : public Scheme {
 public:
  explicit HopperProductScheme(DeviceDescription device)
      : Scheme(SchemeId::kHopperProduct,
               {kMultipliersKnob, kTileColumnsKnob, kClusterKnob, kPartsKnob,
                kFinishersKnob}),
        device_(std::move(device)) {}

  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    if (!SuitsHopper(graph, anchor)) return false;
    if (place == Engine::kSibling) return IsSibling(graph, anchor, node);
    if (place == Engine::kEpilogue)
      return FusesAfter(graph, anchor, node) ||
             ReducesAfter(graph, anchor, node) ||
             CutsOrJoinsRotation(graph, node) ||
             ScattersRows(graph, anchor, node);
    return anchor.op.As<MatmulOp>() ? ScalesBlocks(graph, node)
                                    : GathersRows(graph, anchor, node);
  }

  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    return StridesForHopper(query);
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    const Op& op = piece.Head().op;
    if (!op.As<MatmulOp>() && !op.As<GroupedMatmulOp>() &&
        !op.As<GroupedMatmulWgradOp>())
      return Decline("");
    ASSIGN_OR_RETURN(const HopperProblem p, HopperProblem::Of(piece));
    std::vector<Plan> plans;
    for (const auto& [t, slowdown] : TilingsOf(p, piece, device_)) {
      Plan& plan = plans.emplace_back(PlanWith(
          {t.multipliers, t.columns, t.cluster, t.parts, t.finishers}));
      plan.notes = {"TENSOR_CORE"};
      plan.slowdown = slowdown;
      plan.deterministic = p.scatter == nullptr;
    }
    if (plans.empty()) return Decline("has no tile for it");
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    ASSIGN_OR_RETURN(const HopperProblem p, HopperProblem::Of(piece));
    const Tiling t = {kMultipliersKnob.In(plan), kTileColumnsKnob.In(plan),
                      kClusterKnob.In(plan), kPartsKnob.In(plan),
                      kFinishersKnob.In(plan)};
    ASSIGN_OR_RETURN(const BlockShape block,
                     BlockShape::Of(p, t, piece, device_));
    Emitter e(piece, 1);
    e.Include("products/hopper/pipeline.cuh");
    e.SpendRegisters();
    DeclareBands(e, p.bands, p.columns);
    SizeMethod(e, "batches", p.batches);
    SizeMethod(e, "rows", p.rows);
    SizeMethod(e, "depth", p.depth);
    DeclareBlock(e, t, block);
    DeclareOperands(e, p);
    DeclareGroups(e, p);
    DeclareScales(e, p);
    WritePrefetch(e, p, t);
    const bool shifted = p.shifted_pitch > 0 && t.parts == 1;
    const int lanes = shifted ? 1 : p.lanes;
    ConstantMember(e, "int", "kFinishLanes", lanes);
    ConstantMember(e, "bool", "kShifted", shifted);
    if (shifted) {
      SizeMethod(e, "pitch", p.shifted_pitch);
      p.WriteFinishShifted(e);
    }
    const std::vector<Parts> reductions = PlaceReductions(piece, p, t, block);
    p.reductions.Declare(e, reductions);
    KernelSources kernels(1);
    for (const Parts& parts : reductions) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), EmitCombineParts(piece, parts));
    }
    if (t.parts == 1) {
      p.WriteFinish(e, lanes);
    } else {
      const Parts parts = {p.bands[0].results[0],
                           {p.batches, p.rows, p.columns[0]},
                           t.parts,
                           std::min(p.lanes, 4)};
      ASSIGN_OR_RETURN(
          kernels.emplace_back(),
          EmitCombineParts(piece, parts, [&](Emitter& sums, const Index& at) {
            return p.Locate(sums, p.bands[0], at);
          }));
    }
    ASSIGN_OR_RETURN(
        kernels[0],
        e.FinishProblem("HopperProduct",
                        {.blocks = block.blocks,
                         .threads_per_block = block.threads,
                         .shared_bytes = block.shared_bytes,
                         .cluster = t.cluster,
                         .overlaps = true},
                        p.scatter ? ScatterSums(piece, *p.scatter).bytes()
                                  : kernels.back().workspace_size));
    if (p.scatter != nullptr) return WithScatterSums(piece, p, kernels[0]);
    return kernels;
  }

 private:
  DeviceDescription device_;
};

}  // namespace
}  // namespace products

std::unique_ptr<Scheme> MakeHopperProductScheme(
    const DeviceDescription& device) {
  return std::make_unique<products::HopperProductScheme>(device);
}

}  // namespace sednn::gpu
