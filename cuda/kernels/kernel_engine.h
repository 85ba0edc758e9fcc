// Makes an engine of a scheme, which is a copyable class with these members:
//
//   kName;  static std::vector<Pattern> Patterns();
//   static bool Concerns(const Piece&);  Otherwise it declines without a word.
//   Arguments arguments;                 A struct with `void* workspace`.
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

#include "cuda/kernels/launch.h"
#include "cuda/kernels/piece_reader.h"
#include "cuda/runtime/driver.h"
#include "support/status.h"

namespace sednn::gpu {

// For `Plan::slowdown`. Other engines guess 1 at best.
inline constexpr double kAtTheRoof = 0.9;
inline constexpr double kElementByElement = 1.5;

struct Launches {
  std::vector<Launch> kernels;
  int64_t workspace_size = 0;
};

// The values of a plan's knobs, whose keys count from 0.
using Knobs = std::array<int, 2>;

inline Plan PlanWith(int first, int second) {
  return {.knobs = {{0, first}, {1, second}}, .notes = {"STRICT_NAN_PROP"}};
}

inline absl::StatusOr<Knobs> KnobsOf(const Plan& plan) {
  constexpr int64_t kMost = 1 << 16;
  Knobs knobs = {};
  for (const auto& [key, value] : plan.knobs) {
    if (key < 0 || key >= std::ssize(knobs) || value <= 0 || value > kMost)
      return Decline("has no such plan");
    knobs[key] = static_cast<int>(value);
  }
  if (plan.id != 0 || std::ranges::min(knobs) == 0)
    return Decline("has no such plan");
  return knobs;
}

template <typename Scheme>
class KernelStep final : public Step {
 public:
  // `launches` are what the scheme configured for these knobs and this device.
  KernelStep(Scheme scheme, Knobs knobs, DeviceDescription device,
             std::vector<ArrayBinding> bindings, Launches launches)
      : scheme_(std::move(scheme)),
        knobs_(knobs),
        device_(std::move(device)),
        bindings_(std::move(bindings)),
        launches_(std::move(launches)) {}

  int64_t workspace_size() const override { return launches_.workspace_size; }
  std::optional<int64_t> shared_memory_size() const override {
    return std::ranges::max(launches_.kernels, {}, &Launch::shared_bytes)
        .shared_bytes;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    if constexpr (requires { &Scheme::Shrink; }) {
      const Launch& first = launches_.kernels[0];
      const std::optional<int> few =
          first.cooperative ? MultiprocessorsOf(stream) : std::nullopt;
      if (few && *few < first.blocks) {
        Scheme scheme = scheme_;
        Knobs knobs = knobs_;
        DeviceDescription device = device_;
        scheme.Shrink(*few, knobs, device);
        ASSIGN_OR_RETURN(const Launches fewer, scheme.Configure(knobs, device));
        return Enqueue(scheme, fewer, stream, operands, workspace);
      }
    }
    return Enqueue(scheme_, launches_, stream, operands, workspace);
  }

 private:
  absl::Status Enqueue(const Scheme& scheme, const Launches& launches,
                       Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const {
    auto arguments = scheme.arguments;
    arguments.workspace = workspace;
    for (const ArrayBinding& binding : bindings_)
      binding.Apply(&arguments, operands);
    for (const Launch& launch : launches.kernels)
      RETURN_IF_ERROR(launch.Enqueue(stream, &arguments));
    return absl::OkStatus();
  }

  Scheme scheme_;
  Knobs knobs_;
  DeviceDescription device_;
  std::vector<ArrayBinding> bindings_;
  Launches launches_;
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
    ASSIGN_OR_RETURN(auto bindings, Read(piece, scheme));
    ASSIGN_OR_RETURN(Launches launches, Configure(piece, plan, scheme));
    for (const Launch& launch : launches.kernels) {
      if (executor_ != nullptr) RETURN_IF_ERROR(launch.Load(*executor_));
    }
    ASSIGN_OR_RETURN(const Knobs knobs, KnobsOf(plan));
    return std::make_unique<KernelStep<Scheme>>(
        std::move(scheme), knobs, DeviceFor(piece), std::move(bindings),
        std::move(launches));
  }

 private:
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
    ASSIGN_OR_RETURN(const Knobs knobs, KnobsOf(plan));
    ASSIGN_OR_RETURN(Launches launches,
                     scheme.Configure(knobs, DeviceFor(piece)));
    for (const Launch& launch : launches.kernels) {
      if (launch.shared_bytes > SharedBytesFor(1, device_))
        return Decline("needs %d bytes of shared memory", launch.shared_bytes);
      if (launch.blocks > INT32_MAX) return Decline("needs too many blocks");
    }
    return launches;
  }

  DeviceDescription device_;
  StreamExecutor* executor_;
  std::vector<Pattern> patterns_ = Scheme::Patterns();
};

}  // namespace sednn::gpu
