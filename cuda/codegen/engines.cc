#include "cuda/codegen/engines.h"

#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/piece/anchor_view.h"
#include "dnn/graph/rewriter.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// Plan ids and knobs. Callers store them, so they keep their numbers.
enum Scheme : uint8_t {
  kLoop = 0,
  kRows = 1,
  kProduct = 2,
  kAttention = 3,
  kLaneByLane = 4,
  kUpdate = 5,
  kTiles = 6,
  kSplitRows = 7,
  kCtc = 8
};
enum Knob : uint8_t { kLanes = 0, kThreads = 1, kBlocks = 2, kSlabs = 3 };

constexpr int kMaxLanes = 16;
constexpr double kPlainSlowdown = 30;
// Below this many elements, a launch costs more than any way to read them.
constexpr int64_t kLarge = 1 << 16;
constexpr int64_t kFillsTheGpu = 1 << 22;
constexpr int64_t kLongRow = 1 << 14;
constexpr int64_t kBlocksToFill = 256;

bool HasProducts(const Piece& piece) {
  const Op& op = piece.Head().op;
  return op.kind() == OpKind::kAnchor && !op.As<PoolOp>() &&
         !op.As<PoolBackwardOp>();
}

bool IsUpdate(const Piece& piece) {
  return piece.Head().op.kind() == OpKind::kUpdate;
}

absl::StatusOr<Piece> InPrimitives(Piece piece) {
  if (HasProducts(piece)) return piece;  // Attention keeps its own scheme.
  ASSIGN_OR_RETURN(piece.graph, DecomposeAll(piece.graph));
  return piece;
}

Plan UpdatePlan(int lanes) {
  return {.id = kUpdate, .knobs = {{kLanes, lanes}}};
}

Plan LoopPlan(int lanes) { return {.id = kLoop, .knobs = {{kLanes, lanes}}}; }

Plan RowPlan(int lanes, int64_t threads) {
  threads = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(threads, 32, 1024)));
  return {.id = kRows, .knobs = {{kLanes, lanes}, {kThreads, threads}}};
}

absl::StatusOr<KernelSource> EmitOne(const Piece& piece, const Plan& plan) {
  if (HasProducts(piece)) {
    ASSIGN_OR_RETURN(const AnchorView view, AnchorView::Of(piece));
    RETURN_IF_ERROR(view.AsChain().status());
  }
  if (plan.id == kProduct) return EmitProduct(piece);

  const int lanes = static_cast<int>(plan.knobs.at(kLanes));
  if (plan.id == kTiles) return EmitTiles(piece, lanes);
  if (plan.id != kRows) {
    const int64_t slabs =
        plan.knobs.contains(kSlabs) ? plan.knobs.at(kSlabs) : 1;
    return EmitLoop(piece, lanes, static_cast<int>(slabs),
                    plan.id == kLaneByLane);
  }
  return EmitRows(piece, lanes, static_cast<int>(plan.knobs.at(kThreads)));
}

absl::StatusOr<std::vector<KernelSource>> Emit(const Piece& piece,
                                               const Plan& plan) {
  if (plan.id == kAttention) return EmitAttention(piece);
  if (plan.id == kCtc) return EmitCtc(piece);
  if (plan.id == kUpdate)
    return EmitUpdate(piece, static_cast<int>(plan.knobs.at(kLanes)));
  if (plan.id == kSplitRows && !HasProducts(piece)) {
    return EmitSplitRows(piece, static_cast<int>(plan.knobs.at(kLanes)),
                         static_cast<int>(plan.knobs.at(kBlocks)));
  }
  ASSIGN_OR_RETURN(KernelSource source, EmitOne(piece, plan));
  return std::vector{std::move(source)};
}

// Enough lanes for 16-byte accesses to the narrowest large port.
int WidestLanes(const Piece& piece) {
  const std::vector<Port> ports = piece.graph.ports();
  const Port& largest = *std::ranges::max_element(
      ports, {}, [](const Port& port) { return port.type.elements(); });
  int width = ByteWidth(largest.type.dtype);
  for (const Port& port : piece.graph.outputs()) {
    width = std::min(width, ByteWidth(port.type.dtype));
  }
  return kFullAlignment / width;
}

// How much a block per row loses. A few long rows leave most of the GPU idle,
// and one that is not contiguous wastes most of each access.
double RowSlowdown(const Rows& rows) {
  if (Product(rows.dims) < kLarge) return 1;
  const int64_t row = Product(rows.column_dims);
  if (!rows.AreContiguous()) return row < kBlocksToFill ? 1 : 6;
  if (row < kLongRow) return 1;
  return std::clamp(kBlocksToFill / static_cast<double>(Product(rows.row_dims)),
                    1.0, 6.0);
}

// Adds `make(lanes)` for the most lanes, up to `lanes`, that can be emitted.
void AddWidest(const Piece& piece, int lanes, absl::FunctionRef<Plan(int)> make,
               std::vector<Plan>& plans, absl::Status& refusal) {
  for (; lanes >= 1; lanes /= 2) {
    const Plan plan = make(lanes);
    refusal = Emit(piece, plan).status();
    if (!refusal.ok()) continue;
    if (std::ranges::count(plans, plan) == 0) plans.push_back(plan);
    return;
  }
}

// Adds forms of the last plan, if that is a loop.
void AddSlabs(const Piece& piece, std::vector<Plan>& plans) {
  if (plans.empty() || plans.back().id != kLoop) return;
  Plan plan = plans.back();
  const int64_t outputs = piece.graph.outputs().back().type.elements();
  for (int slabs = 2; slabs <= (outputs < kFillsTheGpu ? 2 : 4); slabs *= 2) {
    plan.knobs[kSlabs] = slabs;
    if (Emit(piece, plan).ok()) plans.push_back(plan);
  }
}

void AddSplitRows(const Piece& piece, int lanes, std::vector<Plan>& plans) {
  const size_t first = plans.size();
  absl::Status ignored;
  for (const int blocks : {512, 2048}) {
    const auto make = [&](int most) {
      return Plan{.id = kSplitRows,
                  .knobs = {{kLanes, most}, {kBlocks, blocks}}};
    };
    AddWidest(piece, lanes, make, plans, ignored);
  }
  // Two kernels make a pass over memory.
  for (Plan& plan : absl::MakeSpan(plans).subspan(first))
    plan.slowdown = 0.5 * static_cast<double>(Emit(piece, plan)->size());
}

absl::StatusOr<std::vector<Plan>> FusionPlans(const Piece& piece) {
  if (piece.Head().op.As<CtcLossOp>()) {
    RETURN_IF_ERROR(EmitCtc(piece).status());
    return std::vector<Plan>{{.id = kCtc}};
  }
  if (HasProducts(piece)) {
    return Decline("leaves %s to other engines", piece.Head().op.name());
  }
  std::vector<Plan> plans;
  absl::Status refusal;
  const int widest = WidestLanes(piece);
  if (IsUpdate(piece)) {
    AddWidest(piece, widest, UpdatePlan, plans, refusal);
    if (plans.empty()) return refusal;
    return plans;
  }
  const int64_t row = RowLength(piece);
  const bool contiguous = row == 0 || Rows(piece).AreContiguous();
  const int64_t outputs = piece.graph.outputs().back().type.elements();
  if (row == 0 && outputs >= kLarge) {
    AddWidest(
        piece, widest,
        [](int lanes) {
          return Plan{.id = kTiles, .knobs = {{kLanes, lanes}}};
        },
        plans, refusal);
  }
  const auto add_rows = [&] {
    for (const int vectors_per_thread : {4, 2, 8}) {
      const auto make = [&](int lanes) {
        return RowPlan(lanes, row / lanes / vectors_per_thread);
      };
      AddWidest(piece, contiguous ? widest : 1, make, plans, refusal);
    }
  };
  // A thread of the loop scheme walks its row alone: good only if there are
  // many rows, and neighbouring threads read neighbouring addresses.
  const bool rows_first = row >= 32 && (contiguous || row > outputs);
  if (rows_first) add_rows();
  if (!rows_first || row <= 4096) {
    if (row == 0 && !Emit(piece, LoopPlan(widest)).ok()) {
      const auto make = [](int lanes) {
        return lanes == 1 ? LoopPlan(1)
                          : Plan{.id = kLaneByLane, .knobs = {{kLanes, lanes}}};
      };
      AddWidest(piece, widest, make, plans, refusal);
      AddWidest(piece, std::min(2 * widest, kMaxLanes), make, plans, refusal);
    }
    AddWidest(piece, widest, LoopPlan, plans, refusal);
    if (row == 0 && outputs >= kLarge) AddSlabs(piece, plans);
    if (row > 0 || outputs < kFillsTheGpu)
      AddWidest(piece, std::max(widest / 4, 1), LoopPlan, plans, refusal);
  }
  if (row > 0 && !rows_first) add_rows();
  if (plans.empty()) return refusal;
  const double slowdown = row == 0 ? 1 : RowSlowdown(Rows(piece));
  for (Plan& plan : plans) plan.slowdown = slowdown;
  if (slowdown > 1) AddSplitRows(piece, widest, plans);
  return plans;
}

absl::StatusOr<std::vector<Plan>> PlainPlans(const Piece& piece) {
  const Op& head = piece.Head().op;
  if (head.As<RnnOp>()) return Decline("takes %s step by step", head.name());
  if (head.As<GroupSumOp>()) return Decline("does not communicate");
  Plan plan = LoopPlan(1);
  if (head.As<CtcLossOp>()) {
    plan = {.id = kCtc};
  } else if (HasProducts(piece)) {
    plan = {.id = piece.Head().op.As<AttentionOp>() ? kAttention : kProduct};
  } else if (IsUpdate(piece)) {
    plan = UpdatePlan(1);
  } else if (const int64_t row = RowLength(piece); row > 0) {
    plan = RowPlan(1, std::min<int64_t>(row / 4, 256));
  }
  RETURN_IF_ERROR(Emit(piece, plan).status());
  plan.fallback = true;
  // Rising with the ops, so that it does not pay to take one from a fast
  // engine.
  plan.slowdown = kPlainSlowdown + 2 * static_cast<double>(piece.Work().size());
  return std::vector{plan};
}

class GeneratingEngine final : public Engine {
 public:
  using Planner = absl::StatusOr<std::vector<Plan>> (*)(const Piece&);

  GeneratingEngine(std::string_view name, Planner planner, KernelBuilder build)
      : name_(name), planner_(planner), build_(std::move(build)) {}

  std::string_view name() const override { return name_; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    ASSIGN_OR_RETURN(const Piece primitives, InPrimitives(piece));
    ASSIGN_OR_RETURN(std::vector<Plan> plans, planner_(primitives));
    for (Plan& plan : plans) {
      plan.notes = {"RUNTIME_COMPILATION", "STRICT_NAN_PROP"};
      if (plan.id == kAttention) plan.notes.emplace("TENSOR_CORE");
    }
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    if (!IsWellFormed(plan) || piece.Head().op.As<GroupSumOp>())
      return Decline("has no such plan");
    ASSIGN_OR_RETURN(const Piece primitives, InPrimitives(piece));
    ASSIGN_OR_RETURN(const auto sources, Emit(primitives, plan));
    std::vector<std::unique_ptr<Step>> steps;
    for (const KernelSource& source : sources) {
      ASSIGN_OR_RETURN(steps.emplace_back(),
                       build_(primitives, source, binary));
    }
    return MakeSequence(std::move(steps));
  }

 private:
  // A stored plan stays valid even when `Propose` comes to prefer others.
  static bool IsWellFormed(const Plan& plan) {
    const auto in_range = [&](Knob knob, int64_t least, int64_t most) {
      const auto found = plan.knobs.find(knob);
      return found != plan.knobs.end() && found->second >= least &&
             found->second <= most &&
             std::has_single_bit<uint64_t>(found->second);
    };
    if (plan.id == kProduct || plan.id == kAttention || plan.id == kCtc)
      return plan.knobs.empty();
    if (!in_range(kLanes, 1, kMaxLanes)) return false;
    if (plan.id == kRows)
      return plan.knobs.size() == 2 && in_range(kThreads, 32, 1024);
    if (plan.id == kSplitRows)
      return plan.knobs.size() == 2 && in_range(kBlocks, 1, 4096);
    if (plan.id == kLoop && plan.knobs.size() == 2)
      return in_range(kSlabs, 2, 4);
    return plan.knobs.size() == 1 && plan.id >= kLoop && plan.id <= kTiles;
  }

  std::string_view name_;
  Planner planner_;
  KernelBuilder build_;
};

}  // namespace

std::unique_ptr<Engine> MakeFusionEngine(KernelBuilder build) {
  return std::make_unique<GeneratingEngine>("fusion", FusionPlans,
                                            std::move(build));
}

std::unique_ptr<Engine> MakePlainEngine(KernelBuilder build) {
  return std::make_unique<GeneratingEngine>("kernel", PlainPlans,
                                            std::move(build));
}

}  // namespace sednn::gpu
