// Chooses the tilings of Hopper's attention that are worth timing.
#include "cuda/codegen/scheme.h"

#include <algorithm>

#include "cuda/codegen/attention/hopper/kernels.h"
#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/codegen/attention/writer.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace hopper {
namespace {

constexpr Knob CountKnob(int64_t key, int least, int most) {
  return {.key = key, .least = least, .most = most, .power_of_two = false};
}

// The members of `Tiling`.
constexpr Knob kGroupsKnob = CountKnob(0, 1, 3);
constexpr Knob kColumnsKnob = CountKnob(1, 64, 128);
constexpr Knob kPassesKnob = CountKnob(2, 1, 3);
constexpr Knob kQueryInRegistersKnob = CountKnob(3, 0, 1);
constexpr Knob kDynamicKnob = CountKnob(4, 0, 1);
constexpr Knob kWavesKnob = CountKnob(5, 1, 64);

std::vector<Tiling> Tilings(const Piece& piece, bool deterministic) {
  const AttentionOp& op = AttentionOf(piece);
  const AttentionSizes& s = op.sizes;
  const int widest = PaddedSize(std::max(s.head_size, s.value_size));
  const bool heavy = op.dropout > 0 || op.score_mod || StagesBias(piece);
  std::vector<Tiling> all;
  if (op.backward) {
    const int passes = PaddedSize(s.head_size) + PaddedSize(s.value_size) > 256
                           ? 3
                       : deterministic || widest > 128 ? 2
                                                       : 1;
    all.push_back({s.keys <= 64 && widest <= 64 ? 1 : 2,
                   widest <= 64 && !heavy && s.keys > 64 ? 128 : 64, passes});
  } else if (s.queries <= 64 && widest <= 128) {
    all.push_back({1, 64});
  } else {
    all.push_back(
        {2, widest > 128 || (widest > 64 && StagesBias(piece)) ? 64 : 128});
  }
  for (Tiling& t : all) t.dynamic = op.has_lengths() || op.has_masks();
  return all;
}

class AttentionScheme final : public Scheme {
 public:
  explicit AttentionScheme(DeviceDescription device)
      : Scheme(SchemeId::kHopperAttention,
               {kGroupsKnob, kColumnsKnob, kPassesKnob, kQueryInRegistersKnob,
                kDynamicKnob, kWavesKnob}),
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
        kDynamicKnob.In(plan) == 1, kWavesKnob.In(plan)};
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
    for (const Tiling& t : Tilings(piece, deterministic)) {
      const absl::StatusOr<std::vector<Pass>> passes =
          PassesOf(piece, t, device_);
      refusal = passes.status();
      if (!passes.ok()) continue;
      Plan plan = PlanWith({t.groups, t.columns, t.passes, t.query_in_registers,
                            t.dynamic, t.waves});
      plan.notes = {"TENSOR_CORE"};
      plan.deterministic = std::ranges::none_of(*passes, [](const Pass& pass) {
        return pass.dq_columns > 0 || pass.gives_sums;
      });
      plan.slowdown = FillsTiles(AttentionOf(piece)) ? 1 : 2;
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
