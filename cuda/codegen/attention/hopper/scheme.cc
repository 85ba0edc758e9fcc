// Hopper's attention as a scheme: between tilings and plans.
#include "cuda/codegen/scheme.h"

#include <algorithm>

#include "cuda/codegen/attention/hopper/kernels.h"
#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/codegen/attention/hopper/tilings.h"
#include "cuda/codegen/attention/writer.h"
#include "support/status.h"

namespace sednn::gpu {
namespace hopper {
namespace {

// The members of `Tiling`.
constexpr Knob kGroupsKnob = CountKnob(0, 1, 3);
constexpr Knob kColumnsKnob = CountKnob(1, 64, 192);
constexpr Knob kPassesKnob = CountKnob(2, 1, 3);
constexpr Knob kQueryInRegistersKnob = CountKnob(3, 0, 1);
constexpr Knob kDynamicKnob = CountKnob(4, 0, 1);
// It is 2 for yes.
constexpr Knob kTestsMasksKnob = SwitchKnob(5);

class AttentionScheme final : public Scheme {
 public:
  explicit AttentionScheme(DeviceDescription device)
      : Scheme(SchemeId::kHopperAttention,
               {kGroupsKnob, kColumnsKnob, kPassesKnob, kQueryInRegistersKnob,
                kDynamicKnob, kTestsMasksKnob}),
        device_(std::move(device)) {}

  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    return StridesToStageBias(query);
  }

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    return PlansOf(piece, /*deterministic=*/false);
  }

  absl::StatusOr<std::vector<Plan>> DeterministicPlans(
      const Piece& piece) const override {
    return PlansOf(piece, /*deterministic=*/true);
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    RETURN_IF_ERROR(Check(piece));
    const Tiling tiling = {
        kGroupsKnob.In(plan),       kColumnsKnob.In(plan),
        kPassesKnob.In(plan),       kQueryInRegistersKnob.In(plan) == 1,
        kDynamicKnob.In(plan) == 1, kTestsMasksKnob.In(plan) == 2};
    ASSIGN_OR_RETURN(const std::vector<Pass> passes,
                     PassesOf(piece, tiling, device_));
    return EmitKernels(piece, passes);
  }

 private:
  static absl::Status Check(const Piece& piece) {
    const auto* const op = piece.Head().op.As<AttentionOp>();
    if (op == nullptr || piece.Work().size() != 1)
      return Decline("needs attention alone");
    RETURN_IF_ERROR(CheckOp(*op));
    return CheckLayouts(piece);
  }

  absl::StatusOr<std::vector<Plan>> PlansOf(const Piece& piece,
                                            bool deterministic) const {
    std::vector<Plan> plans;
    if (!piece.Head().op.As<AttentionOp>()) return Decline("");
    RETURN_IF_ERROR(Check(piece));
    absl::Status refusal;
    for (const Tiling& t : TilingsOf(piece, device_, deterministic)) {
      const absl::StatusOr<std::vector<Pass>> passes =
          PassesOf(piece, t, device_);
      refusal = passes.status();
      if (!passes.ok()) continue;
      Plan plan = PlanWith(
          {t.groups, t.columns, t.passes, t.query_in_registers, t.dynamic});
      if (t.tests_masks) plan.knobs[kTestsMasksKnob.key] = 2;
      plan.notes = {"TENSOR_CORE"};
      plan.deterministic = std::ranges::none_of(*passes, [](const Pass& pass) {
        return pass.dq_columns > 0 || pass.gives_sums;
      });
      plan.slowdown = SlowdownOf(piece, device_);
      plan.settles = plan.slowdown == 1;
      plans.push_back(std::move(plan));
    }
    if (plans.empty()) return refusal;
    return plans;
  }

  DeviceDescription device_;
};

}  // namespace
}  // namespace hopper

std::unique_ptr<Scheme> MakeHopperAttentionScheme(
    const DeviceDescription& device) {
  return std::make_unique<hopper::AttentionScheme>(device);
}

}  // namespace sednn::gpu
