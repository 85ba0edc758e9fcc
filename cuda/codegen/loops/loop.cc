// A thread takes consecutive elements of the outputs, and computes all that
// they need. With the knob `slabs`, the outputs are cut into equal parts and a
// thread takes the same elements of each. It then has more loads in flight, and
// reads once what the parts share by broadcasting.
#include "cuda/codegen/loops/loop.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kLoopThreads = 128;
// Outputs with this many elements keep every multiprocessor busy.
constexpr int64_t kFillsTheGpu = 1 << 22;
// So many threads are half of what a large GPU holds at once.
constexpr int64_t kEnoughThreads = 1 << 17;
// Past this, a thread takes too long to walk a row alone.
constexpr int64_t kLongestWalk = 4096;

constexpr Knob kSlabsKnob = {.key = 3, .least = 2, .most = 4, .optional = true};

absl::Status CheckLoop(const Piece& piece, int lanes) {
  const Dims& dims = piece.graph.outputs().back().type.dims;
  const int64_t elements = Product(dims);
  if (elements % lanes != 0) {
    return Decline("the output does not divide into %d lanes", lanes);
  }
  for (const Node* node : Reductions(piece)) {
    if (piece.graph.type(node->results[0]).elements() < elements) {
      return Decline("every element would repeat a reduction");
    }
  }
  for (const Port& output : piece.graph.outputs()) {
    if (output.type.dims != dims) return Decline("the outputs differ in shape");
  }
  return absl::OkStatus();
}

absl::StatusOr<KernelSource> EmitLoop(const Piece& piece, int lanes,
                                      int slabs) {
  RETURN_IF_ERROR(CheckLoop(piece, lanes));
  const Port& last = piece.graph.outputs().back();
  const Dims& dims = last.type.dims;
  Emitter e(piece, lanes);
  Dims slab = dims;
  int64_t cut = 0;
  if (slabs > 1) {
    const Dims order = OrderOf(dims, last.strides);
    const auto outermost = std::ranges::find_if(
        order, [&](int64_t axis) { return dims[axis] % slabs == 0; });
    if (outermost == order.end()) return Decline("no axis has %d slabs", slabs);
    cut = *outermost;
    slab[cut] /= slabs;
    e.SpendRegisters();
  }
  std::vector<Index> indices(slabs, ThreadPerElement(e, slab, last.strides));
  for (int i = 1; i < slabs; ++i)
    indices[i][cut] = indices[i][cut] + i * slab[cut];
  for (const Index& index : indices) {
    for (const Port& output : piece.graph.outputs()) e.Store(output, index);
  }
  return e.Finish(ThreadsFor(Product(slab) / lanes));
}

// Of the thread's first element, plus the lane.
Affine PositionOfThread(Emitter& e, int64_t elements) {
  const int64_t threads = elements / e.lanes();
  e.RequireUniform(elements % e.lanes() == 0);
  e.Line("const Int thread = Int(blockIdx.x) * ", kLoopThreads,
         " + threadIdx.x;");
  e.Line("if (thread >= ", e.Size(threads), ") return;");
  return e.Existing("thread", threads) * e.lanes() + e.lane();
}

// Nothing is stored before the last place from which the code may jump.
void StoreTogether(Emitter& e, const std::vector<const Port*>& outputs,
                   const Index& index, const Dims& dims) {
  for (const bool stores : {false, true}) {
    for (const Port* output : outputs) {
      const Index at = e.Reshaped(index, dims, output->type.dims);
      const Lanes value = e.Evaluate(output->value, at);
      if (stores) e.Store(*output, at, value);
    }
  }
}

class LoopScheme final : public Scheme {
 public:
  LoopScheme() : Scheme(SchemeId::kLoop, {kLanesKnob, kSlabsKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    const int64_t row = RowLength(piece);
    if (!IsLoop(piece) || (row > kLongestWalk && SuitsRowTeams(piece)))
      return plans;
    // It would repeat the first reduction for each term of the second.
    if (row > 0 && std::ranges::max(Rows(piece).passes) > 1) return plans;
    const auto make = [&](int lanes) { return PlanWith({lanes}); };
    const int widest = WidestLanes(piece);
    if (absl::Status refusal = AddWidest(piece, widest, make, plans);
        !refusal.ok())
      return refusal;
    const int64_t outputs = piece.graph.outputs().back().type.elements();
    if (row == 0 && outputs >= kLargeTensor) {
      for (int slabs = 2; slabs <= (outputs < kFillsTheGpu ? 2 : 4);
           slabs *= 2) {
        const Plan plan = PlanWith({kLanesKnob.In(plans[0]), slabs});
        if (Emit(piece, plan).ok()) plans.push_back(plan);
      }
    }
    // Narrower lanes make more threads.
    if (row > 0 || outputs / widest < kEnoughThreads)
      AddWidest(piece, std::max(widest / 4, 1), make, plans).IgnoreError();
    for (Plan& plan : plans)
      plan.slowdown = row == 0 ? 1 : Rows(piece).Slowdown();
    return plans;
  }

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    return IsLoop(piece) ? std::optional(PlanWith({1})) : std::nullopt;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    return Alone(EmitLoop(piece, kLanesKnob.In(plan), kSlabsKnob.In(plan)));
  }
};

// For a loop whose lanes would diverge, as at the border of a padding or the
// end of an odd row.
class LaneByLaneScheme final : public Scheme {
 public:
  LaneByLaneScheme() : Scheme(SchemeId::kLaneByLane, {kLanesKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    const int widest = WidestLanes(piece);
    if (!IsLoop(piece) || RowLength(piece) > 0 ||
        EmitLoop(piece, widest, 1).ok())
      return plans;
    for (const int lanes : {widest, std::min(2 * widest, kLanesKnob.most)}) {
      AddWidest(
          piece, lanes, [&](int most) { return PlanWith({most}); }, plans)
          .IgnoreError();
    }
    std::erase(plans, PlanWith({1}));  // That is the plain loop.
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    const int lanes = kLanesKnob.In(plan);
    RETURN_IF_ERROR(CheckLoop(piece, lanes));
    std::vector<const Port*> outputs;
    for (const Port& output : piece.graph.outputs()) outputs.push_back(&output);
    const Port& last = *outputs.back();
    return Alone(EmitAnyLanes(Emitter(piece, lanes), outputs, last.type.dims,
                              last.strides));
  }
};

}  // namespace

LaunchDimensions ThreadsFor(int64_t threads) {
  return {CeilDiv(threads, kLoopThreads), kLoopThreads};
}

Index ThreadPerElement(Emitter& e, const Dims& dims, const Dims& strides) {
  return e.Split(PositionOfThread(e, Product(dims)), dims,
                 OrderOf(dims, strides));
}

absl::StatusOr<KernelSource> EmitAnyLanes(
    Emitter e, const std::vector<const Port*>& outputs, const Dims& dims,
    const Dims& strides, int64_t workspace_size) {
  const Affine position = PositionOfThread(e, Product(dims));
  const Dims order = OrderOf(dims, strides);
  const LaunchDimensions threads = ThreadsFor(Product(dims) / e.lanes());
  Emitter together = e;
  together.SpeculateUntil("apart");
  together.Open("");
  StoreTogether(together, outputs, together.Split(position, dims, order), dims);
  together.Line("return;");
  together.Close();
  together.SpeculateUntil("");
  if (!together.lanes_diverge() &&
      !absl::StrContains(together.code(), "goto apart"))
    return together.Finish(threads, workspace_size);
  together.Line("apart:;");

  Emitter& apart = together.lanes_diverge() ? e : together;
  for (const Port* output : outputs) {
    const auto index = [&](int l) {
      return apart.Reshaped(apart.SplitInLane(position, l, dims, order), dims,
                            output->type.dims);
    };
    apart.StoreEachLane(*output, index,
                        apart.EvaluateEachLane(output->value, index));
  }
  return apart.Finish(threads, workspace_size);
}

std::unique_ptr<Scheme> MakeLoopScheme() {
  return std::make_unique<LoopScheme>();
}

std::unique_ptr<Scheme> MakeLaneByLaneScheme() {
  return std::make_unique<LaneByLaneScheme>();
}

}  // namespace sednn::gpu
