#include "cuda/codegen/scheme.h"

#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/rows.h"
#include "support/status.h"

namespace sednn::gpu {

bool Scheme::Has(const Plan& plan) const {
  size_t known = 0;
  for (const Knob& knob : knobs_) {
    const auto found = plan.knobs.find(knob.key);
    if (found == plan.knobs.end()) {
      if (knob.optional) continue;
      return false;
    }
    const int64_t value = found->second;
    known += value >= knob.least && value <= knob.most &&
             (!knob.power_of_two || std::has_single_bit<uint64_t>(value));
  }
  return plan.id == id_ && known == plan.knobs.size();
}

Plan Scheme::PlanWith(std::initializer_list<int64_t> values) const {
  Plan plan = {.id = id_};
  auto knob = knobs_.begin();
  for (const int64_t value : values) plan.knobs[knob++->key] = value;
  return plan;
}

absl::Status Scheme::AddWidest(const Piece& piece, int lanes,
                               absl::FunctionRef<Plan(int)> make,
                               std::vector<Plan>& plans) const {
  absl::Status refusal;
  for (; lanes >= 1; lanes /= 2) {
    const Plan plan = make(lanes);
    if (std::ranges::count(plans, plan) > 0) return absl::OkStatus();
    refusal = Emit(piece, plan).status();
    if (!refusal.ok()) continue;
    plans.push_back(plan);
    break;
  }
  return refusal;
}

absl::StatusOr<std::vector<Plan>> Scheme::WidestPlan(const Piece& piece) const {
  std::vector<Plan> plans;
  RETURN_IF_ERROR(AddWidest(
      piece, WidestLanes(piece), [&](int lanes) { return PlanWith({lanes}); },
      plans));
  return plans;
}

bool HasOwnKernel(const Piece& piece) {
  const Op& op = piece.Head().op;
  return op.kind() == OpKind::kAnchor && !op.As<PoolOp>() &&
         !op.As<PoolBackwardOp>();
}

bool IsLoop(const Piece& piece) {
  return !HasOwnKernel(piece) && piece.Head().op.kind() != OpKind::kUpdate;
}

int WidestLanes(const Piece& piece) {
  const std::vector<Port> ports = piece.graph.ports();
  const Port& largest = *std::ranges::max_element(
      ports, {}, [](const Port& port) { return port.type.elements(); });
  int width = ByteWidth(largest.type.dtype);
  const bool reduces = !Reductions(piece).empty();
  for (const Port& port : piece.graph.outputs()) {
    if (port.type.elements() == largest.type.elements() || !reduces)
      width = std::min(width, ByteWidth(port.type.dtype));
  }
  int lanes = kFullAlignment / width;
  for (const Port& port : piece.graph.outputs()) {
    // More would write only a part of each sector at a time.
    if (port.type.elements() == largest.type.elements() &&
        ByteWidth(port.type.dtype) >= 4)
      lanes = std::min(lanes, 8);
  }
  return lanes;
}

int64_t Multiprocessors(const Piece& piece, const DeviceDescription& device) {
  return piece.sm_count > 0 ? std::min(piece.sm_count, device.core_count)
                            : device.core_count;
}

absl::StatusOr<KernelSources> Alone(absl::StatusOr<KernelSource> kernel) {
  KernelSources kernels;
  ASSIGN_OR_RETURN(kernels.emplace_back(), std::move(kernel));
  return kernels;
}

}  // namespace sednn::gpu
