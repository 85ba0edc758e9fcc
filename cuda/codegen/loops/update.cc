// An update copies x, unless it works in place, and then takes a thread per
// element of `updates`. That thread also runs the loop that computes its
// element, such as the rotary embedding of a key that joins a cache.
#include "cuda/codegen/loops/atomic_scatter.h"
#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/loops/scatter.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kUpdates = 2;  // The position of that operand.

// It is 2 for a scatter that adds atomically instead of sorting its indices.
constexpr Knob kAtomicKnob = SwitchKnob(1);
// A guess at what the sort's many launches cost.
constexpr double kSortingSlowdown = 2;

const Port& ResultOf(const Piece& piece) { return piece.graph.outputs()[0]; }

absl::StatusOr<KernelSource> Copy(const Piece& piece, const Node& node,
                                  int lanes) {
  const Port& y = ResultOf(piece);
  Emitter e(piece, lanes);
  const Index index = ThreadPerElement(e, y.type.dims, y.strides);
  e.Store(y, index, e.Evaluate(node.operands[0], index));
  ASSIGN_OR_RETURN(KernelSource source,
                   e.Finish(ThreadsFor(y.type.elements() / lanes)));
  source.copies = piece.OperandOf(node.operands[0]);
  return source;
}

absl::StatusOr<KernelSource> UpdateSlice(const Piece& piece, const Node& node) {
  const Port& y = ResultOf(piece);
  const Dims& dims = piece.graph.type(node.operands[kUpdates]).dims;
  Emitter e(piece, 1);
  const Index index = ThreadPerElement(e, dims, y.strides);
  Index to;
  for (int axis = 0; axis < y.type.rank(); ++axis) {
    const Lanes start = e.Evaluate(node.operands[1], {axis});
    const std::string at =
        absl::StrCat("U(", start.name, ") + ", e.Text(index[axis]));
    e.Line("if (", at, " >= ", e.Size(y.type.dims[axis]), ") return;");
    to.push_back(e.Declare(at, y.type.dims[axis]));
  }
  e.Store(y, to, e.Evaluate(node.operands[kUpdates], index));
  return e.Finish(ThreadsFor(Product(dims)));
}

bool IsUpdate(const Piece& piece) {
  return piece.Head().op.kind() == OpKind::kUpdate;
}

// A copy of the result in f32 must not cost much more than the terms or a sort.
bool SuitsAtomics(const Piece& piece) {
  constexpr int64_t kCheapCopy = 1 << 23;
  const auto* const scatter = piece.Head().op.As<ScatterOp>();
  if (scatter == nullptr || !scatter->adds) return false;
  const std::vector<TensorType> in = piece.graph.types(piece.Head().operands);
  return in[1].elements() > 1 &&
         (AddsAtomically(in[0].dtype) ||
          in[0].elements() <=
              std::max(kCheapCopy, 4 * in[kUpdates].elements()));
}

// Its lanes are those of the copy, and the most that a scatter takes.
class UpdateScheme final : public Scheme {
 public:
  UpdateScheme() : Scheme(SchemeId::kUpdate, {kLanesKnob, kAtomicKnob}) {}

  bool Fuses(const Graph&, const Node& anchor, int place,
             const Node& node) const override {
    return anchor.op.kind() == OpKind::kUpdate && place == kUpdates &&
           node.op.kind() < OpKind::kReduction;
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    if (!IsUpdate(piece)) return std::vector<Plan>();
    ASSIGN_OR_RETURN(std::vector<Plan> plans, WidestPlan(piece));
    Plan atomic = PlanWith({kLanesKnob.In(plans[0]), 2});
    atomic.deterministic = !IsFloat(ResultOf(piece).type.dtype);
    if (SuitsAtomics(piece) && Emit(piece, atomic).ok()) {
      plans[0].slowdown = kSortingSlowdown;
      plans.insert(plans.begin(), atomic);
    }
    return plans;
  }

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    return IsUpdate(piece) ? std::optional(PlanWith({1})) : std::nullopt;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (!IsUpdate(piece)) return Decline("needs an update");
    const Node& node = piece.Head();
    if (piece.graph.outputs().size() > 1 ||
        ResultOf(piece).value != node.results[0])
      return Decline("stores only the update's result");
    // In place, a thread could read what another has written.
    if (piece.graph.value(node.operands[0]).users.size() > 1 &&
        piece.Work().size() > 1)
      return Decline(
          "does not compute updates from the tensor that they change");
    const auto* const scatter = node.op.As<ScatterOp>();
    const int lanes = kLanesKnob.In(plan);
    const bool is_atomic = kAtomicKnob.In(plan) > 1;
    if (is_atomic && (scatter == nullptr || !scatter->adds))
      return Decline("only scatter_add has atomic additions");
    KernelSources kernels;
    if (!is_atomic || AddsAtomically(ResultOf(piece).type.dtype)) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), Copy(piece, node, lanes));
    }
    if (scatter != nullptr) {
      ASSIGN_OR_RETURN(const auto rest,
                       is_atomic ? EmitAtomicScatter(piece, lanes)
                                 : EmitScatter(piece, *scatter, lanes));
      kernels.insert(kernels.end(), rest.begin(), rest.end());
    } else {
      ASSIGN_OR_RETURN(kernels.emplace_back(), UpdateSlice(piece, node));
    }
    return kernels;
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeUpdateScheme() {
  return std::make_unique<UpdateScheme>();
}

}  // namespace sednn::gpu
