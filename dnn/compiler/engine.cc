#include "dnn/compiler/engine.h"

#include <algorithm>

#include "support/status.h"

namespace sednn {

absl::StatusOr<std::vector<PlanFamily>> Engine::Families(
    const Piece& piece, const CompileOptions& options) const {
  ASSIGN_OR_RETURN(const std::vector<Plan> plans, Propose(piece, options));
  std::vector<PlanFamily> families;
  for (const Plan& plan : plans) {
    auto family = std::ranges::find(
        families, plan.id,
        [](const PlanFamily& known) { return known.plan.id; });
    if (family == families.end()) family = families.insert(family, {plan});
    family->plan.knobs.clear();
    for (const auto& [knob, value] : plan.knobs)
      family->knobs[knob].insert(value);
  }
  return families;
}

}  // namespace sednn
