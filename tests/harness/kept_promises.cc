#include "tests/harness/kept_promises.h"

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

namespace sednn {
namespace {

class KeepsPromises final : public Engine {
 public:
  explicit KeepsPromises(const Engine& engine) : engine_(engine) {}

  std::string_view name() const override { return engine_.name(); }
  absl::Span<const Pattern> patterns() const override {
    return engine_.patterns();
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    return engine_.Propose(piece, options);
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    auto step = engine_.Build(piece, plan, binary);
    if (!step.ok() && !name().starts_with("cu")) {
      ADD_FAILURE() << name() << " cannot build its " << plan.ToString()
                    << " for " << absl::StrJoin(piece.OpNames(), "+") << ": "
                    << step.status();
    }
    return step;
  }

 private:
  const Engine& engine_;
};

}  // namespace

Target WithKeptPromises(const Target& target) {
  Target watched = {.device = target.device,
                    .executor = target.executor,
                    .key = target.key,
                    .rewrites = target.rewrites,
                    .last_rewrites = target.last_rewrites,
                    .rnn_reserve_size = target.rnn_reserve_size,
                    .pool = target.pool};
  for (const auto& engine : target.engines)
    watched.engines.push_back(std::make_unique<KeepsPromises>(*engine));
  return watched;
}

}  // namespace sednn
