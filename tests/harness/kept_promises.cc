#include "tests/harness/kept_promises.h"

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "tests/harness/forwarding_engine.h"

namespace sednn {
namespace {

class KeepsPromises final : public ForwardingEngine {
 public:
  using ForwardingEngine::ForwardingEngine;

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    auto step = engine_.Build(piece, plan, binary);
    if (!step.ok() && !is_vendors()) {
      ADD_FAILURE() << name() << " cannot build its " << plan.ToString()
                    << " for " << absl::StrJoin(piece.OpNames(), "+") << ": "
                    << step.status();
    }
    return step;
  }
};

}  // namespace

Target WithKeptPromises(const Target& target) {
  return WithWrappedEngines(target, [](const Engine& engine) {
    return std::make_unique<KeepsPromises>(engine);
  });
}

}  // namespace sednn
