// Writes the problem for cuda/device/products/skinny.cuh.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/row_reduction.h"
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/products/bands.h"
#include "cuda/codegen/products/weights.h"
#include "cuda/codegen/scheme.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/rewriter.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace products {
namespace {

constexpr int64_t kMostRows = 64;
// Every block computes all of a, so that pays only if it is small.
constexpr int64_t kMostStagedRows = 4;
constexpr int64_t kMostStagedElements = 1 << 15;
constexpr int64_t kLongestAxis = int64_t{1} << 28;

constexpr Knob kColumnTilesKnob = {.key = 0, .least = 1, .most = 4};
constexpr Knob kWarpsKnob = {.key = 1, .least = 1, .most = 16};
constexpr Knob kBatchKnob = {.key = 2, .least = 1, .most = 8};
constexpr Knob kPrefetchKnob = CountKnob(3, 0, 8);

int64_t RowsOf(const TensorType& a) { return a.elements() / a.dims.back(); }

bool IsSkinny(const Graph& graph, const Node& node) {
  if (!node.op.As<MatmulOp>()) return false;
  const TensorType& a = graph.type(node.operands[0]);
  return (a.dtype == kBF16 || a.dtype == kF16) && a.elements() > 0 &&
         RowsOf(a) <= kMostRows && IsOneMatrix(graph.type(node.operands[1]));
}

bool CanStage(const TensorType& a) {
  return RowsOf(a) <= kMostStagedRows && a.elements() <= kMostStagedElements;
}

// Whether `id` comes from a tensor of as many elements in 8 bits or fewer.
bool IsQuantized(const Graph& graph, ValueId id, int steps_left = 8) {
  const TensorType& type = graph.type(id);
  if (BitWidth(type.dtype) <= 8) return true;
  const Node* const node = graph.producer(id);
  return node != nullptr && steps_left > 0 &&
         (DecodesWeights(graph, *node) || node->op.As<BlockDequantizeOp>()) &&
         std::ranges::any_of(node->operands, [&](ValueId operand) {
           return graph.type(operand).elements() == type.elements() &&
                  IsQuantized(graph, operand, steps_left - 1);
         });
}

// A piece of primitives, as the kernel sees it.
struct SkinnyProblem {
  static absl::StatusOr<SkinnyProblem> Of(const Piece& piece);

  int products() const { return static_cast<int>(bands[0].products.size()); }
  int lanes() const { return weights[0].lanes(); }
  int64_t Blocks(int column_tiles) const {
    int64_t count = 0;
    for (const int64_t n : columns)
      count += CeilDiv(n, int64_t{16} * column_tiles);
    return count;
  }

  std::vector<Band> bands;
  Dims columns;
  std::vector<StoredWeights> weights;  // By band, and then by product.
  ValueId a;
  bool staged;
  int64_t rows;
  int64_t depth;
};

absl::StatusOr<SkinnyProblem> SkinnyProblem::Of(const Piece& piece) {
  const Graph& graph = piece.graph;
  SkinnyProblem p = {.a = piece.Head().operands[0]};
  ASSIGN_OR_RETURN(p.bands, BandsOf(piece));
  p.rows = RowsOf(graph.type(p.a));
  p.depth = graph.type(p.a).dims.back();
  p.staged = graph.producer(p.a) != nullptr;
  if (p.staged && !CanStage(graph.type(p.a)))
    return Decline("computes a only up to %d rows", kMostStagedRows);
  for (const Band& band : p.bands) {
    p.columns.push_back(band.dims.back());
    if (std::max(p.depth, p.columns.back()) > kLongestAxis)
      return Decline("takes sizes up to 2^28");
    for (const Node* node : band.products) {
      ASSIGN_OR_RETURN(p.weights.emplace_back(),
                       StoredWeights::Of(piece, node->operands[1]));
      if (p.weights.back().dtype != p.weights[0].dtype)
        return Decline("needs all weights in one type");
    }
  }
  for (const Node* node : Reductions(piece)) {
    const TensorType& x = graph.type(node->operands[0]);
    if (!node->op.As<ReduceOp>()->Reduces(x.rank() - 1) ||
        x.dims.back() != p.depth || RowsOf(x) != p.rows ||
        graph.type(node->results[0]).elements() != p.rows)
      return Decline("reduces only the rows of a");
  }
  return p;
}

Index InRow(Emitter& e, const Dims& dims, const Affine& row,
            const Affine& column) {
  return Joined(e.Split(row, {dims.begin(), dims.end() - 1}), {column});
}

// The whole block takes the row: a pass for each reduction, and one for a.
void WriteStageRow(Emitter& e, const SkinnyProblem& p, int threads) {
  constexpr int kLanes = 8;
  const Graph& graph = e.graph();
  Method(e, {.name = "StageRow", .extents = {p.rows}, .after = "Element* to"},
         [&](const Index& at) {
           e.SetLanes(kLanes);
           e.Line("constexpr int kLanes = ", kLanes, ";");
           const auto for_each_column = [&](ValueId id, const auto& visit) {
             Index index = InRow(e, graph.type(id).dims, at[0], 0);
             e.Line("#pragma unroll 4");
             e.Open(
                 absl::StrCat("for (Int vector = threadIdx.x; vector < depth() "
                              "/ kLanes; vector += ",
                              threads, ")"));
             index.back() =
                 e.Existing("vector", p.depth / kLanes) * kLanes + e.lane();
             visit(index);
             e.Close();
           };
           for (const Node* node : Reductions(e.piece())) {
             const RowReduction reduction(e, *node);
             for_each_column(node->operands[0], [&](const Index& index) {
               reduction.Take(index);
             });
             const Lanes total = reduction.Finish(
                 {}, [&](std::string_view own, std::string_view combiner) {
                   return absl::StrFormat("ReduceOverThreads<%d>(%s, %s)",
                                          threads, own, combiner);
                 });
             const ValueId result = node->results[0];
             e.Remember(result, e.Split(at[0], graph.type(result).dims), total);
           }
           for_each_column(p.a, [&](const Index& index) {
             e.Line("Share(to + vector * kLanes, ", e.Packed(p.a, index), ");");
           });
         });
}

void DeclareWeights(Emitter& e, const SkinnyProblem& p) {
  e.Line("using Stored = ", StoredType(p.weights[0].dtype), ";");
  std::vector<std::string> addresses;
  for (const StoredWeights& w : p.weights) {
    const int n = static_cast<int>(addresses.size());
    addresses.push_back(absl::StrCat(
        "reinterpret_cast<const char*>(p", w.operand, ") + i64{column} * ",
        e.Size(w.pitch_bytes / kFullAlignment), " * 16"));
    const int band = n / p.products();
    const ValueId b = p.bands[band].products[n % p.products()]->operands[1];
    Method(e,
           {"Scale",
            absl::StrCat(Tag(band), ", ", Tag(n % p.products())),
            {p.columns[band], p.depth},
            p.lanes(),
            absl::StrCat("u32 (&pairs)[", p.lanes() / 2, "]")},
           [&](const Index& at) {
             w.WriteScale(e, Joined(Index(e.graph().type(b).rank() - 2),
                                    {at[1], at[0]}));
           });
  }
  e.Line(
      "DEVICE const char* Weights(int band, int product, int column) const { "
      "return ",
      Choice("band * kProducts + product", addresses), "; }");
}

class SkinnyProductScheme final : public Scheme {
 public:
  explicit SkinnyProductScheme(DeviceDescription device)
      : Scheme(SchemeId::kSkinnyProduct,
               {kColumnTilesKnob, kWarpsKnob, kBatchKnob, kPrefetchKnob}),
        device_(std::move(device)) {}

  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    if (!IsSkinny(graph, anchor)) return false;
    if (place == Engine::kSibling) return IsSibling(graph, anchor, node);
    if (place == Engine::kEpilogue) return FusesAfter(graph, anchor, node);
    if (place == 1) {
      return IsQuantized(graph, anchor.operands[1]) &&
             (DecodesWeights(graph, node) || node.op.As<BlockDequantizeOp>());
    }
    const OpKind kind = node.op.kind();
    return CanStage(graph.type(anchor.operands[0])) &&
           (kind == OpKind::kPointwise || kind == OpKind::kView ||
            kind == OpKind::kReduction || node.op.name() == "rms_norm" ||
            node.op.name() == "layer_norm");
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& whole) const override {
    if (!IsSkinny(whole.graph, whole.Head())) return Decline("");
    ASSIGN_OR_RETURN(const Piece piece, Decomposed(whole));
    ASSIGN_OR_RETURN(const SkinnyProblem p, SkinnyProblem::Of(piece));
    std::vector<Plan> plans;
    absl::Status refusal;
    // Wider blocks read a less often.
    int widest = p.rows > 16 ? 4 : p.rows * p.lanes() > 64 ? 2 : 1;
    while (widest > 1 && p.Blocks(widest) < device_.core_count * 3 / 4)
      widest /= 2;
    const int tiles = std::max(widest / p.products(), 1);
    std::vector<Plan> variants(3, PlanFor(p, tiles));
    variants[1].knobs[kPrefetchKnob.key] = 1;
    variants[2].knobs[kBatchKnob.key] *= p.rows <= 16 ? 2 : 1;
    if (p.rows <= 8 && kWarpsKnob.In(variants[2]) == 8)
      variants[2].knobs[kWarpsKnob.key] = 4;
    variants.push_back(PlanFor(p, tiles > 1 ? tiles / 2 : 2));
    for (const Plan& plan : variants) {
      if (std::ranges::count(plans, plan) > 0) continue;
      refusal = Emit(whole, plan).status();
      if (refusal.ok()) plans.push_back(plan);
    }
    if (plans.empty()) return refusal;
    for (Plan& plan : plans) {
      plan.notes = {"TENSOR_CORE"};
      plan.slowdown = 0.9 + 0.01 * static_cast<double>(p.rows);
    }
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& whole,
                                     const Plan& plan) const override {
    if (!IsSkinny(whole.graph, whole.Head()))
      return Decline("has no such plan");
    ASSIGN_OR_RETURN(const Piece piece, Decomposed(whole));
    ASSIGN_OR_RETURN(const SkinnyProblem p, SkinnyProblem::Of(piece));
    const int column_tiles = kColumnTilesKnob.In(plan);
    const int warps = kWarpsKnob.In(plan);
    const int tiles = column_tiles * p.products();
    const DType dtype = piece.graph.type(p.a).dtype;
    const int64_t shared_bytes =
        BytesOf(kF32, p.rows * warps * (16 * tiles + 4)) +
        (p.staged ? BytesOf(dtype, p.rows * p.depth) : 0);
    if (shared_bytes > SharedBytesFor(1, device_) ||
        warps * kWarpSize < 16 * tiles)
      return Decline("has no such block");

    Emitter e(piece, 1);
    e.Include("products/skinny.cuh");
    e.ForbidSerialReductions();
    e.Line("using Element = ", StoredType(dtype), ";");
    DeclareBands(e, p.bands, p.columns);
    ConstantMember(e, "int", "kWarps", warps);
    ConstantMember(e, "int", "kColumnTiles", column_tiles);
    ConstantMember(e, "int", "kRowTiles", CeilDiv(p.rows, 8));
    ConstantMember(e, "int", "kBatch", kBatchKnob.In(plan));
    ConstantMember(e, "int", "kEarlyBatches", kPrefetchKnob.In(plan));
    ConstantMember(e, "bool", "kStaged", p.staged);
    SizeMethod(e, "rows", p.rows);
    SizeMethod(e, "depth", p.depth);
    DeclareWeights(e, p);
    if (p.staged) {
      WriteStageRow(e, p, warps * kWarpSize);
    } else {
      Method(
          e,
          {.name = "LoadA", .extents = {p.rows, p.depth}, .lanes = p.lanes()},
          [&](const Index& at) {
            const Index index =
                InRow(e, piece.graph.type(p.a).dims, at[0], at[1]);
            e.Line("return ", e.Packed(p.a, index), ";");
          });
    }
    for (int n = 0; n < std::ssize(p.bands); ++n) {
      FinishMethod(e, {"Finish", Tag(n), {p.rows, p.columns[n]}, 1},
                   p.bands[n].results, [&](const Index& at) {
                     return InRow(e, p.bands[n].dims, at[0], at[1]);
                   });
    }
    if (e.scatters()) return Decline("needs the rows of a contiguous");
    return Alone(e.FinishProblem("SkinnyProduct",
                                 {.blocks = p.Blocks(column_tiles),
                                  .threads_per_block = warps * kWarpSize,
                                  .shared_bytes = shared_bytes,
                                  .overlaps = true}));
  }

 private:
  static absl::StatusOr<Piece> Decomposed(Piece piece) {
    ASSIGN_OR_RETURN(piece.graph, DecomposeAll(piece.graph));
    return piece;
  }

  // As many warps as the chip holds at once. Where that leaves it half empty,
  // each has more loads in flight.
  Plan PlanFor(const SkinnyProblem& p, int column_tiles) const {
    const int tiles = column_tiles * p.products();
    const int64_t blocks = p.Blocks(column_tiles);
    const int64_t room = int64_t{32} * device_.core_count;
    const int64_t chunks = CeilDiv(p.depth, int64_t{4} * p.lanes());
    const int64_t warps = std::clamp<int64_t>(
        static_cast<int64_t>(
            std::bit_floor<uint64_t>(std::min(chunks / 2, room / blocks))),
        4, p.rows * tiles > 64 ? 8 : 16);
    const bool half_empty =
        2 * blocks * warps * tiles <= room && chunks >= 4 * warps;
    return PlanWith(
        {column_tiles, warps, half_empty && p.rows <= 16 ? 2 : 1, 0});
  }

  DeviceDescription device_;
};

}  // namespace
}  // namespace products

std::unique_ptr<Scheme> MakeSkinnyProductScheme(
    const DeviceDescription& device) {
  return std::make_unique<products::SkinnyProductScheme>(device);
}

}  // namespace sednn::gpu
