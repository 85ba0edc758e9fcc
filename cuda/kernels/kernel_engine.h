// Makes an engine of a scheme, which is a copyable class with these members:
//
//   kName;  static std::vector<Pattern> Patterns();
//   static bool Concerns(const Piece&);  Otherwise it declines without a word.
//   Arguments arguments;                 A struct with `void* workspace`.
//   using Knobs = std::array<int, N>;    A plan's, whose keys count from 0.
//   void Read(PieceReader&);             Fills in what no plan changes.
//   std::vector<Plan> Plans(const DeviceDescription&) const;
//   absl::StatusOr<Launches> Configure(const Knobs&, const DeviceDescription&);
//
// One with a cooperative kernel has this too, for a stream that has fewer
// multiprocessors. It lowers the knobs and the device's count to at most those,
// in a way that needs no more workspace:
//
//   void Shrink(int multiprocessors, Knobs&, DeviceDescription&) const;
//
// The device's multiprocessors are those that the piece may use.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "cuda/kernels/piece_reader.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/kernel_step.h"
#include "cuda/runtime/launch.h"
#include "support/status.h"

namespace sednn::gpu {

// For `Plan::slowdown`. Other engines guess 1 at best.
inline constexpr double kAtTheRoof = 0.9;
inline constexpr double kElementByElement = 1.5;

// A kernel, which takes the scheme's `arguments` as its one parameter.
struct Launch {
  const void* kernel;
  LaunchDimensions dimensions;
};

struct Launches {
  std::vector<Launch> kernels;
  int64_t workspace_size = 0;
};

inline Plan PlanWith(std::initializer_list<int> knobs) {
  Plan plan = {.notes = {"STRICT_NAN_PROP"}};
  for (const int value : knobs) plan.knobs.emplace(plan.knobs.size(), value);
  return plan;
}

template <typename Knobs>
absl::StatusOr<Knobs> KnobsOf(const Plan& plan) {
  constexpr int64_t kMost = 1 << 16;
  Knobs knobs = {};
  for (const auto& [key, value] : plan.knobs) {
    if (key < 0 || key >= std::ssize(knobs) || value <= 0 || value > kMost)
      return Decline("has no such plan");
    knobs[key] = static_cast<int>(value);
  }
  if (plan.id != 0 || plan.knobs.size() != knobs.size())
    return Decline("has no such plan");
  return knobs;
}

// The step of a cooperative kernel. On a stream with fewer multiprocessors than
// it has blocks, it runs the one that `shrink` gives for that many.
class CooperativeStep final : public Step {
 public:
  using Shrink = std::function<absl::StatusOr<std::unique_ptr<Step>>(int)>;

  CooperativeStep(std::unique_ptr<Step> step, int64_t blocks, Shrink shrink)
      : step_(std::move(step)), blocks_(blocks), shrink_(std::move(shrink)) {}

  int64_t workspace_size() const override { return step_->workspace_size(); }
  std::optional<int64_t> shared_memory_size() const override {
    return step_->shared_memory_size();
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    const std::optional<int> few = MultiprocessorsOf(stream);
    if (!few || *few >= blocks_)
      return step_->Enqueue(stream, operands, workspace);
    ASSIGN_OR_RETURN(const std::unique_ptr<Step> smaller, shrink_(*few));
    return smaller->Enqueue(stream, operands, workspace);
  }

 private:
  std::unique_ptr<Step> step_;
  int64_t blocks_;
  Shrink shrink_;
};

template <typename Scheme>
class KernelEngine final : public Engine {
 public:
  KernelEngine(DeviceDescription device, StreamExecutor* executor)
      : device_(std::move(device)), executor_(executor) {}

  std::string_view name() const override { return Scheme::kName; }
  absl::Span<const Pattern> patterns() const override { return patterns_; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    Scheme scheme;
    RETURN_IF_ERROR(Read(piece, scheme).status());
    std::vector<Plan> plans;
    absl::Status refusal;
    for (const Plan& plan : scheme.Plans(DeviceFor(piece))) {
      refusal = Configure(piece, plan, scheme).status();
      if (refusal.ok() && std::ranges::count(plans, plan) == 0)
        plans.push_back(plan);
    }
    if (plans.empty()) return refusal;
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    Scheme scheme;
    ASSIGN_OR_RETURN(const auto bindings, Read(piece, scheme));
    ASSIGN_OR_RETURN(const Launches launches, Configure(piece, plan, scheme));
    ASSIGN_OR_RETURN(auto step,
                     MakeSteps(executor_, scheme, bindings, launches));
    if constexpr (requires { &Scheme::Shrink; }) {
      const LaunchDimensions& grid = launches.kernels[0].dimensions;
      if (!grid.cooperative) return step;
      return std::make_unique<CooperativeStep>(
          std::move(step), grid.blocks,
          [scheme, bindings, executor = executor_,
           knobs = *KnobsOf<Knobs>(plan),
           device = DeviceFor(piece)](int multiprocessors) {
            return MakeShrunk(executor, scheme, bindings, knobs, device,
                              multiprocessors);
          });
    } else {
      return step;
    }
  }

 private:
  using Knobs = typename Scheme::Knobs;

  static absl::StatusOr<std::unique_ptr<Step>> MakeSteps(
      StreamExecutor* executor, const Scheme& scheme,
      const std::vector<ArrayBinding>& bindings, const Launches& launches) {
    const ArgumentWriter write = [known = scheme.arguments, bindings](
                                     absl::Span<void* const> operands,
                                     void* workspace) {
      auto arguments = known;
      arguments.workspace = workspace;
      for (const ArrayBinding& binding : bindings)
        binding.Apply(&arguments, operands);
      return KernelArgs::Of(arguments);
    };
    std::vector<std::unique_ptr<Step>> steps;
    for (const auto& [kernel, dimensions] : launches.kernels) {
      ASSIGN_OR_RETURN(
          steps.emplace_back(),
          MakeKernelStep(executor, LinkedCode{kernel},
                         {dimensions, write, launches.workspace_size}));
    }
    return MakeSequence(std::move(steps));
  }

  static absl::StatusOr<std::unique_ptr<Step>> MakeShrunk(
      StreamExecutor* executor, Scheme scheme,
      const std::vector<ArrayBinding>& bindings, Knobs knobs,
      DeviceDescription device, int multiprocessors) {
    scheme.Shrink(multiprocessors, knobs, device);
    ASSIGN_OR_RETURN(const Launches launches, scheme.Configure(knobs, device));
    return MakeSteps(executor, scheme, bindings, launches);
  }

  static absl::StatusOr<std::vector<ArrayBinding>> Read(const Piece& piece,
                                                        Scheme& scheme) {
    if (!Scheme::Concerns(piece)) return NotItsOp();
    PieceReader reader(piece, &scheme.arguments);
    scheme.Read(reader);
    return reader.Finish();
  }

  DeviceDescription DeviceFor(const Piece& piece) const {
    DeviceDescription device = device_;
    if (piece.sm_count > 0) device.core_count = piece.sm_count;
    return device;
  }

  absl::StatusOr<Launches> Configure(const Piece& piece, const Plan& plan,
                                     Scheme& scheme) const {
    ASSIGN_OR_RETURN(const Knobs knobs, KnobsOf<Knobs>(plan));
    ASSIGN_OR_RETURN(Launches launches,
                     scheme.Configure(knobs, DeviceFor(piece)));
    for (const auto& [kernel, grid] : launches.kernels) {
      if (grid.shared_bytes > SharedBytesFor(1, device_))
        return Decline("needs %d bytes of shared memory", grid.shared_bytes);
      if (grid.blocks > INT32_MAX) return Decline("needs too many blocks");
    }
    return launches;
  }

  DeviceDescription device_;
  StreamExecutor* executor_;
  std::vector<Pattern> patterns_ = Scheme::Patterns();
};

}  // namespace sednn::gpu
