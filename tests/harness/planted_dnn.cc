#include "tests/harness/planted_dnn.h"

#include <cmath>
#include <cstring>

#include "absl/time/clock.h"
#include "dnn/host/host_engine.h"
#include "stream_executor/host/host_platform.h"

namespace sednn {
namespace {

class PlantedStep final : public Step {
 public:
  PlantedStep(int64_t behavior, int64_t count, int64_t index_bytes)
      : behavior_(behavior), count_(count), index_bytes_(index_bytes) {}

  int64_t workspace_size() const override {
    return behavior_ == kGreedy ? 4096 : 0;
  }
  std::optional<int64_t> shared_memory_size() const override {
    return behavior_ == kGreedy ? 1024 : 0;
  }
  std::string binary() const override {
    return std::string(behavior_ == kCompiles ? 256 << 10 : 0, 'b');
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    return stream.DoHostCallback([this, workspace, indices = operands.back(),
                                  x = static_cast<float*>(operands[0]),
                                  y = static_cast<float*>(operands[1])] {
      if (behavior_ >= kLikesWarmInput) return WaitUnlessLiked(x);
      for (int64_t i = 0; i < count_; ++i) {
        const bool keeps_sign =
            index_bytes_ > 0 || (behavior_ == kWrongBelowZero && x[i] < 0);
        y[i] = keeps_sign ? x[i] : -x[i];
        if (behavior_ == kDropsNan && std::isnan(x[i])) y[i] = 0;
      }
      std::memset(indices, behavior_ == kWrongIndices, index_bytes_);
      if (behavior_ == kWrong) y[count_ - 1] = 0.5F - y[count_ - 1];
      if (behavior_ == kWritesItsInput) x[17] += 1;
      if (behavior_ == kOverruns) y[count_] = 0;
      if (behavior_ == kOverrunsWorkspace) *static_cast<char*>(workspace) = 0;
      if (IsSlowNow()) absl::SleepFor(absl::Milliseconds(3));
    });
  }

 private:
  void WaitUnlessLiked(const void* input) const {
    const bool warm = last_input_.exchange(input) == input;
    if (warm != (behavior_ == kLikesWarmInput))
      absl::SleepFor(absl::Milliseconds(1));
  }

  bool IsSlowNow() const {
    // The tuner submits a step this short ten times in a run.
    const bool early = calls_++ < 20;
    return behavior_ == kSlow || behavior_ == kGreedy ||
           behavior_ == (early ? kUnlucky : kLucky);
  }

  int64_t behavior_;
  int64_t count_;
  int64_t index_bytes_;
  mutable std::atomic<int> calls_ = 0;
  mutable std::atomic<const void*> last_input_ = nullptr;
};

class PlantedEngine final : public Engine {
 public:
  PlantedEngine(std::vector<Behavior> behaviors,
                const std::function<void()>& on_compile)
      : behaviors_(std::move(behaviors)), on_compile_(on_compile) {}

  std::string_view name() const override { return "planted"; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    if (piece.OpNames() != std::vector<std::string>{"neg"} &&
        piece.Head().op.name() != "pow" &&
        piece.Head().op.name() != "softmax" &&
        piece.Head().op.name() != "max_pool")
      return Decline("only negates");
    std::vector<Plan> plans;
    for (const Behavior b : behaviors_) {
      Plan& plan =
          plans.emplace_back(Plan{.id = b, .deterministic = b != kVaries});
      plan.tf32 = b == kRoundsToTf32;
      if (b == kGreedy) plan.knobs[7] = 2;
      if (b == kLooksHopeless) plan.slowdown = 4;
      if (b == kCompiles || b == kLooksHopeless)
        plan.notes = {"RUNTIME_COMPILATION"};
    }
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    if (plan.id == kUnbuildable) return Decline("does not compile");
    if (binary.empty()) on_compile_();
    return std::make_unique<PlantedStep>(
        plan.id, piece.port(0).type.elements(),
        piece.port_count() > 2 ? piece.port(2).bytes() : 0);
  }

 private:
  std::vector<Behavior> behaviors_;
  const std::function<void()>& on_compile_;
};

}  // namespace

PlantedDnn::PlantedDnn(std::vector<Behavior> behaviors, std::string key,
                       std::string revision) {
  Target target = host::MakeHostTarget(
      *host::GetHostPlatform().ExecutorForDevice(0).value());
  target.key = std::move(key);
  target.revision = std::move(revision);
  target.checker = target.engines[0].get();
  target.engines.push_back(
      std::make_unique<PlantedEngine>(std::move(behaviors), on_compile));
  set_target(std::move(target));
}

}  // namespace sednn
